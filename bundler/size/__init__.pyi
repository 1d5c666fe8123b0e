from .weighing import measure

__all__ = ["measure"]
