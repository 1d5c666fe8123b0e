"""`diagnose`: chooses the call to look into, and says what is wrong with it."""
