"""The stock runtimes, as Python reaches them."""
