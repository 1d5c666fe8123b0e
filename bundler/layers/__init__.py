"""Reads the values inside two models, pairs their layers, and measures the error of each."""
