"""Turns what users type, and the files that they have, into the arguments of samples."""
