"""Writes samples into a model file, as code that an unmodified runtime can run."""
