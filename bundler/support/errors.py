"""The one error class, which `inflaters` defines, under this package's name."""

from inflaters.errors import Error

__all__ = ["Error"]
