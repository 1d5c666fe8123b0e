"""Stores samples in a TorchScript module, as extra methods and one attribute."""
