"""Bundles as further methods of an ExecuTorch program. Only `lowering` needs ExecuTorch."""
