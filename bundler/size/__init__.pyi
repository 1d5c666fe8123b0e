from .measuring import measure

__all__ = ["measure"]
