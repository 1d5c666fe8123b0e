"""Deflate, with the strategy that suits each stretch of bytes.

The search prices recipes with the functions that `bundler.save` writes them with.
"""

import zlib
from collections.abc import Iterable

# Without matches, or with runs only, noisy residuals come out up to 8% smaller.
_STRATEGIES = (zlib.Z_RLE, zlib.Z_HUFFMAN_ONLY, zlib.Z_DEFAULT_STRATEGY)
_OWN_BLOCK = 512  # a shorter stretch does not pay for a code table of its own
_PROBE, _PROBES = 1 << 13, 4
Data = bytes | memoryview


def _deflate(data: Data, strategy: int, end: int = zlib.Z_FINISH) -> bytes:
    level = 9 if len(data) < 2048 else 6
    compressor = zlib.compressobj(level, zlib.DEFLATED, -15, 8, strategy)
    return compressor.compress(data) + compressor.flush(end)


def _probe(data: Data, count: int, size: int) -> Data:
    """Return `count` stretches of `size` bytes, spread evenly over `data`."""
    if len(data) <= count * size:
        return data
    step = (len(data) - size) // (count - 1) // 16 * 16
    return b"".join(data[i * step : i * step + size] for i in range(count))


def _best(data: Data) -> tuple[float, int]:
    """Return the best ratio that any strategy reaches on a probe, and that strategy."""
    probe = _probe(data, _PROBES, _PROBE)
    return min((len(_deflate(probe, way)) / max(len(probe), 1), way) for way in _STRATEGIES)


def deflated_size(data: Data) -> int:
    """Return the exact deflated size, or the raw size if that is smaller."""
    if len(data) < 16:
        return len(data)
    ratio, strategy = _best(data)
    probed_whole = len(data) <= _PROBES * _PROBE
    return min(
        len(data), round(ratio * len(data)) if probed_whole else len(_deflate(data, strategy))
    )


def estimated_size(data: Data) -> int:
    """Estimate the deflated size. It is exact up to 196 kB, which holds a photo's pixels."""
    probe = _probe(data, 24, _PROBE)
    return round(deflated_size(probe) * len(data) / max(len(probe), 1))


def deflate_in_parts(data: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """Return one raw deflate stream, in which each long span has its own blocks and strategy."""
    cuts = sorted({0, len(data), *(at for a, b in spans if b - a >= _OWN_BLOCK for at in (a, b))})
    parts = [memoryview(data)[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]
    packed = b"".join(
        _deflate(part, _best(part)[1], zlib.Z_FINISH if part is parts[-1] else zlib.Z_SYNC_FLUSH)
        for part in parts
    )
    if len(parts) > 1 and len(data) < 1 << 24:  # near-equal samples do better in one piece
        return min(packed, _deflate(data, zlib.Z_DEFAULT_STRATEGY), key=len)
    return packed
