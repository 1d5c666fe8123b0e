"""Whether the default check tells broken variants of pretrained models from healthy ones."""
