"""Model files read as data: no torch, and nothing from the file is run."""
