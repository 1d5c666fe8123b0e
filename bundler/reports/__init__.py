"""Views of result records. They measure nothing."""
