"""Data sets as users give them: specs with labels, texts, and Python's loaders."""
