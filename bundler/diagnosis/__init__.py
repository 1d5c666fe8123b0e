"""`diagnose`: finds the layers that make a model's outputs wrong, and the likely causes."""
