"""Lists of operators, in the YAML that a selective build of PyTorch reads."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from bundler.size.records import Size
from bundler.sources.text import read_text
from inflaters.errors import FormatError
from mobile_runtime.formats import MODEL_FORMATS

_NAME = re.compile(r"\w+::\w+(\.\w+)?", re.ASCII)
Allows = Callable[[str, str], bool]  # takes an operator's name and a model's format


def as_yaml(sizes: Sequence[Size]) -> str:
    def items(names: Iterable[str]) -> list[str]:
        return [f"- {n if _NAME.fullmatch(n) else json.dumps(n)}" for n in sorted(names)]

    own = {name for size in sizes for name in size.operators}
    extra = {name for size in sizes for name in size.sample_operators} - own
    apart = ["# Only the samples need these:", *items(extra)] if extra else []
    backends = sorted({name for size in sizes for name in size.backends})
    heading = f"# Backends: {json.dumps(backends)}\n" if backends else ""
    return heading + ("\n".join([*items(own), *apart]) or "[]")


def read_allowed(path: Path) -> Allows:
    """Read a list of root operators, or the `operators:` table of a tracing-based build."""
    import yaml

    remedy = "Write one with `model-bundler size MODEL --format operators`."
    try:
        content = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise FormatError(
            f"{path} is not YAML ({' '.join(str(error).split())}). {remedy}"
        ) from error
    if isinstance(content, dict) and content.get("include_all_operators") is True:
        return lambda name, kind: True
    listed = content.get("operators") if isinstance(content, dict) else content
    if not isinstance(listed, list | dict) or not all(
        isinstance(name, str) and _NAME.fullmatch(name) for name in listed
    ):
        raise FormatError(f"{path} is not a list of operators, such as aten::relu. {remedy}")

    def whole(name: str) -> bool:
        """Return whether the build keeps every overload of `name`, as a plain list implies."""
        settings = listed[name] if isinstance(listed, dict) else None
        return not isinstance(settings, dict) or settings.get("include_all_overloads", True) is True

    families = {name.partition(".")[0] for name in listed}

    def allows(name: str, kind: str) -> bool:
        """Return whether the build has the operator.

        PyTorch's op_allowlist.h compares names with their overloads. ExecuTorch does too, but
        takes a bare name for all of them. Full TorchScript does not tell which one it calls.
        """
        family = name.partition(".")[0]
        if MODEL_FORMATS[kind].is_built_in(name):
            return True
        if not MODEL_FORMATS[kind].for_phones:
            return family in families
        return name in listed or (
            MODEL_FORMATS[kind].kernel_names and family in listed and whole(family)
        )

    return allows
