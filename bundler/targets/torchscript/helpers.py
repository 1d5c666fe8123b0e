"""Compiles the TorchScript of `inflaters.custom` values. Only new source needs torch."""

import functools
import itertools
import re
import textwrap
from typing import TYPE_CHECKING

from bundler.targets.torchscript.editor import CompiledMethod, Editor
from bundler.targets.torchscript.grafting import CompiledHelpers, operator_version
from bundler.targets.torchscript.zips import Archive
from inflaters.wrappers import Custom
from mobile_runtime.formats import ValueType, parse_type, parsing
from mobile_runtime.formats.torchscript import ScriptInfo, type_resolver
from mobile_runtime.manifest import CUSTOM_HELPER, Helper

if TYPE_CHECKING:
    from bundler.targets.torchscript.workbench import Workbench

_HEADER = re.compile(r"^def\s+(?:\w+|\{\})\s*\(\s*(?:self\s*,\s*)?", re.MULTILINE)
_USES_MODEL = re.compile(r"\bself\s*\.|\(self\s*,\s*[\"']")  # self.x, or getattr(self, "x")


class ScriptHelpers:
    def __init__(self, model: ScriptInfo, archive: Archive, *, companion: bool) -> None:
        """`archive` holds the module that is to get the helpers: the model, or its companion."""
        self.defined: list[Helper] = []
        self._model, self._archive, self._companion = model, archive, companion
        self._names: dict[str, str] = {}  # by source
        self._homes: dict[str, Workbench] = {}  # of each helper that the model does not have yet
        self._workbenches: dict[bool, Workbench] = {}  # by whether it is the whole model

    def compile(
        self, custom: Custom, takes: ValueType | None, place: str
    ) -> tuple[str, ValueType, ValueType]:
        source = textwrap.dedent(custom.source).strip()
        if takes:
            source = f"def f(value: {takes}):\n  return ({custom.source.strip()})"
        name = custom.name or self._names.get(source)
        if custom.name or name is None:
            taken = {helper.name for helper in self.defined}  # `strip --sample` leaves gaps
            names = (f"{CUSTOM_HELPER}{n}" for n in itertools.count(len(taken)))
            name = self._names[source] = name or next(x for x in names if x not in taken)
            self._define(Helper(name, _HEADER.sub(f"def {name}(self, ", source)), place)
        named = type_resolver(self._model.definitions)
        own, gives = (parse_type(kind, named) for kind in self._homes[name].types(name))
        return name, own, gives

    def restore(self, helper: Helper) -> None:
        if helper in self._compiled_before:
            self.defined.append(helper)
        else:
            self._define(helper, "a sample that the file already has")

    def compiled(self, archive: Archive) -> CompiledHelpers:
        """Return the helpers for `archive`, which still has its earlier bundle."""
        editor, versions = Editor(archive), [operator_version(archive)]
        homes = {home: home.export(lite=editor.is_lite) for home in set(self._homes.values())}
        versions += [operator_version(exported.archive) for exported in homes.values()]
        methods: list[CompiledMethod] = [
            (homes[self._homes[x.name]] if x.name in self._homes else editor).method(x.name)
            for x in self.defined
        ]
        return CompiledHelpers(methods, max(versions) if methods else 0)

    @functools.cached_property
    def _compiled_before(self) -> list[Helper]:
        """The helpers that the archive already has. A frozen model or a new companion has none."""
        with parsing(self._model.path):
            methods = Editor(self._archive).methods
        return [helper for helper in self._model.bundle.manifest.helpers if helper.name in methods]

    def _define(self, helper: Helper, place: str) -> None:
        from bundler.targets.torchscript.workbench import Workbench

        whole = bool(_USES_MODEL.search(helper.source)) and not self._companion
        if whole not in self._workbenches:
            self._workbenches[whole] = Workbench(self._model, self._archive, whole=whole)
        self._workbenches[whole].define(helper, place)
        self._homes[helper.name] = self._workbenches[whole]
        self.defined.append(helper)
