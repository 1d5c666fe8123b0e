"""From a training checkpoint to a bundled model."""
