"""One answer for all of a project's models: right, small enough and fast enough."""
