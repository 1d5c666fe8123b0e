"""Runnable examples: `python -m samples.NAME`."""
