"""Takes the bundle out of a model."""

from typing import Any

from bundler.targets.table import check_output, kind_of, open_target, spare_companion
from mobile_runtime.formats import ModelInfo


def strip(model: Any) -> Any:
    """Return a copy of `model` without its bundle, whether ours or upstream's."""
    with open_target(model) as (_, target):
        return target.in_memory(None)


def strip_file(model: ModelInfo, output: str, libraries: tuple[str, ...]) -> list[str]:
    """Write `output`, and return what the user should know."""
    check_output(output, kind_of(model))
    spare_companion(output)
    if libraries:
        from mobile_runtime.support import load_libraries

        load_libraries(libraries)
    target = kind_of(model).for_file(model, False)
    target.write(None, output)
    return list(target.notes)
