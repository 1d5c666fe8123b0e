"""Exports an eager module as a bundled model."""
