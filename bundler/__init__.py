"""Attaches sample inputs to a PyTorch model, so that the file is its own test and benchmark."""

from bundler import bundled_inputs
from bundler.bundling import bundle, save, strip
from bundler.notices import BundleWarning
from bundler.samples import Sample
from inflaters.errors import Error

__all__ = ["BundleWarning", "Error", "Sample", "bundle", "bundled_inputs", "save", "strip"]
