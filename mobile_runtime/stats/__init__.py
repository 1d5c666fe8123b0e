"""Turns raw times into figures with intervals."""
