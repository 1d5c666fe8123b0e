"""Formats results as reports. Nothing here runs or measures a model."""
