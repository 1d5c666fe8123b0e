"""Loads weights and optimizer states. A load that fails changes nothing."""
