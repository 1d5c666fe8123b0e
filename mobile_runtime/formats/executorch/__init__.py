"""ExecuTorch's files: the program, its weights and its profiles."""
