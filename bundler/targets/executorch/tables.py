"""Moved to `mobile_runtime.support`."""

from mobile_runtime.support import Field, Ref, Tables

__all__ = ["Field", "Ref", "Tables"]
