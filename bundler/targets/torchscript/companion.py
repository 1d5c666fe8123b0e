"""The module that a companion file starts from: a model's signatures, and nothing else.

It is written from the model's source as text, so the model need not load here.
"""

import collections
import io
import zipfile
from dataclasses import replace

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module
from mobile_runtime.formats.signatures import Signature
from mobile_runtime.formats.torchscript.info import ScriptInfo
from mobile_runtime.formats.torchscript.source import QUALIFIED_NAME
from mobile_runtime.manifest.model import COMPANION_CLASS

_QUALIFIER, _, _CLASS = COMPANION_CLASS.rpartition(".")
_BODY = '    ops.prim.RaiseException("this is a companion file, not a model")\n    return None\n'


def stand_in(model: ScriptInfo) -> Module:
    model.check_intact()
    sources, own = model.definitions, model.signatures.values()

    def is_tuple(name: str) -> bool:
        return "(NamedTuple):" in sources.get(name, "")

    def needed(text: str) -> list[str]:
        names = QUALIFIED_NAME.findall(text)
        inner = [n for name in names if is_tuple(name) for n in needed(sources[name])]
        return names + inner

    # Other classes would bring their code along, and could not be given as samples anyway.
    methods = [_plain(s) for s in own if all(map(is_tuple, needed(str(s))))]
    files: dict[str, str] = collections.defaultdict(str)
    for name in dict.fromkeys(name for method in methods for name in needed(str(method))):
        files[name.rpartition(".")[0]] += sources[name]
    files[_QUALIFIER] = f"class {_CLASS}(Module):\n  __parameters__ = []\n  __buffers__ = []\n"
    for method in methods:
        header = str(method).replace("(", f"(self: {_QUALIFIER}.{_CLASS}, ", 1).replace(", )", ")")
        files[_QUALIFIER] += f"  def {header} -> NoneType:\n{_BODY}"

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as records:
        records.writestr("model/version", "3\n")
        records.writestr("model/constants.pkl", b"\x80\x02).")  # an empty tuple
        instance = f"c{_QUALIFIER}\n{_CLASS}\n".encode() + b")\x81}(ub"  # without attributes
        records.writestr("model/data.pkl", b"\x80\x02" + instance + b".")
        for qualifier, text in files.items():
            records.writestr(f"model/code/{qualifier.replace('.', '/')}.py", text.encode("latin-1"))
    return private.deserialise(archive.getvalue())


def _plain(signature: Signature) -> Signature:
    """Drop the defaults that lie among the model's constants, and those before them."""
    parameters = signature.parameters
    last = max(
        (i for i, p in enumerate(parameters) if "CONSTANTS." in (p.default or "")), default=-1
    )
    required = [replace(parameter, default=None) for parameter in parameters[: last + 1]]
    return replace(signature, parameters=(*required, *parameters[last + 1 :]))
