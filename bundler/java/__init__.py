"""The Java library that runs a model's self-test in an Android app, and what it cannot run."""
