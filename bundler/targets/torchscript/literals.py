"""Writes users' values as TorchScript source, escaped so that text cannot become code."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from inflaters.errors import InvalidTypeError
from inflaters.tensors import is_tensor


def literal(data: bytes) -> str:
    """Return a string literal, with every byte escaped except letters, digits and spaces."""
    plain = (bytes([byte]).isalnum() or byte == ord(" ") for byte in data)
    pieces = (chr(byte) if ok else f"\\{byte:03o}" for byte, ok in zip(data, plain, strict=True))
    return f'"{"".join(pieces)}"'


def key_path(keys: Iterable[Any]) -> str:
    return "".join(f"[{source_of(key)}]" for key in keys)


def source_of(value: Any, tensor: Callable[[Any], str] | None = None, *, typed: bool = True) -> str:
    """Return an expression for `value`. `tensor` supplies the expression for each tensor.

    With `typed`, lists and dicts are annotated with their types.
    """
    return _expression_and_type(value, tensor, typed)[0]


def _expression_and_type(
    value: Any, tensor: Callable[[Any], str] | None, typed: bool
) -> tuple[str, str]:
    """Return an expression for `value`, and its type."""

    def each(items: Iterable[Any]) -> tuple[list[str], list[str]]:
        pairs = [_expression_and_type(item, tensor, typed) for item in items]
        return [text for text, _ in pairs], [kind for _, kind in pairs]

    def common(kinds: list[str], otherwise: str) -> str:
        return "Any" if len(set(kinds)) > 1 else next(iter(kinds), otherwise)  # lite has no Union

    if tensor and is_tensor(value):
        return tensor(value), "Tensor"
    if value is None or isinstance(value, bool):
        return repr(value), "None" if value is None else "bool"
    if isinstance(value, numbers.Integral):
        if not -(2**63) < int(value) < 2**63:
            raise InvalidTypeError(f"{value} does not fit in 64 bits. Write it as text.")
        return str(int(value)), "int"
    if isinstance(value, numbers.Real):
        text = repr(float(value))
        return text if text[-1].isdigit() else f'float("{text}")', "float"
    if isinstance(value, str):
        return literal(value.encode(errors="replace")), "str"
    if isinstance(value, tuple):
        texts, kinds = each(value)
        return f"({''.join(f'{text}, ' for text in texts)})", f"Tuple[{', '.join(kinds) or '()'}]"
    if isinstance(value, list):
        texts, kinds = each(value)
        text, kind = f"[{', '.join(texts)}]", f"List[{common(kinds, 'Tensor')}]"
    elif isinstance(value, Mapping):
        (keys, key_kinds), (texts, kinds) = each(value), each(value.values())
        text = f"{{{', '.join(map('{}: {}'.format, keys, texts))}}}"
        kind = f"Dict[{common(key_kinds, 'str')}, {common(kinds, 'Tensor')}]"
    else:
        raise InvalidTypeError(
            f"A {type(value).__name__} cannot be written into a model. Use numbers, text, and "
            "lists, tuples and dicts of them."
        )
    return f"torch.jit.annotate({kind}, {text})" if typed else text, kind
