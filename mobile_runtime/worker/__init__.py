"""The process that runs a model, in Python and in C++."""
