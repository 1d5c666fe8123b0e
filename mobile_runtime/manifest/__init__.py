"""What a bundle holds (`model`), and its bytes (`writer`, `reader`). See docs/format.md."""
