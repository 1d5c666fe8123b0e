"""Bundles as methods and one attribute of a TorchScript module."""
