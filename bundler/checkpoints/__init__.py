"""Loads weights and optimizer states whole, or not at all."""
