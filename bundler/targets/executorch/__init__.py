"""Bundles as further methods of an ExecuTorch program. Writing them needs no ExecuTorch."""
