"""`gate`: one verdict on the outputs, size and speed of all of a project's models."""
