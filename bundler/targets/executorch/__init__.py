"""Stores samples as extra methods of an ExecuTorch program, without needing ExecuTorch."""
