"""Plants faults in pretrained models, and counts how often `diagnose` names the layer."""
