"""Turns raw times into statistics with confidence intervals."""
