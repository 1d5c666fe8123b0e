"""Converts TorchScript and exported programs to ExecuTorch."""
