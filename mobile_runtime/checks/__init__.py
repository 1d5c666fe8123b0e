"""How an output is recorded, and how a later one is judged against it."""
