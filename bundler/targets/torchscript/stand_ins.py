"""Archives of a module that has a model's signatures, and neither its weights nor its code.

They are written from the model's source as text, so the model need not load here.
"""

import collections
import io
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import replace

from bundler.targets.torchscript.editor import BYTECODE, Editor, source_path
from bundler.targets.torchscript.grafting import PLAIN_OPERATORS, compiled, version_record
from bundler.targets.torchscript.pickle_trees import dump, empty_object, node_of
from bundler.targets.torchscript.zips import Archive
from mobile_runtime.formats import Signature
from mobile_runtime.formats.torchscript import QUALIFIED_NAME
from mobile_runtime.manifest import COMPANION_CLASS

_BODY = '  ops.prim.RaiseException("this is a companion file, not a model")\n  return None\n'


def companion_archive(
    signatures: Iterable[Signature], definitions: Mapping[str, str], bytecode_version: int | None
) -> Archive:
    """Return an empty companion file's archive. Without `bytecode_version`, it has no bytecode."""

    def is_tuple(name: str) -> bool:
        return "(NamedTuple):" in definitions.get(name, "")

    def needed(text: str) -> list[str]:
        names = QUALIFIED_NAME.findall(text)
        inner = [n for name in names if is_tuple(name) for n in needed(definitions[name])]
        return names + inner

    # Other classes would bring their code along, and could not be given as samples anyway.
    methods = [
        _without_constant_defaults(s) for s in signatures if all(map(is_tuple, needed(str(s))))
    ]
    files: dict[str, str] = collections.defaultdict(str)
    for name in dict.fromkeys(name for method in methods for name in needed(str(method))):
        files[source_path(name)] += definitions[name]
    files[source_path(COMPANION_CLASS)] += _empty_class(COMPANION_CLASS)

    archive = Archive(io.BytesIO(), "the companion")
    archive["version"], archive["constants.pkl"] = (
        f"{PLAIN_OPERATORS}\n".encode(),
        dump(node_of(())),
    )
    if bytecode_version is not None:
        archive[BYTECODE] = dump(node_of((bytecode_version,)))
    return _with_class(archive, COMPANION_CLASS, files, methods)


def workbench_archive(model: Archive, signatures: Iterable[Signature]) -> Archive:
    """Return a module of the model's name and with its types, for torch to compile methods on."""
    editor, archive = Editor(model), Archive(io.BytesIO(), model.name)
    sources = (name for name in model.records if name.startswith("code/") and name.endswith(".py"))
    files = {name: model[name].decode("latin-1") for name in sources}
    path, empty = source_path(editor.class_name), _empty_class(editor.class_name)
    files[path] = files.get(path, "").replace(editor.class_source(), "") + empty
    constants = model.tree("constants.pkl").items  # text, among others, that classes may use
    texts = tuple(node if node.code == pickle.BINUNICODE else None for node in constants)
    archive["constants.pkl"] = dump(node_of(texts))
    archive["version"] = model[version_record(model)]
    return _with_class(
        archive, editor.class_name, files, map(_without_constant_defaults, signatures)
    )


def _empty_class(name: str) -> str:
    return f"class {name.rpartition('.')[2]}(Module):\n  __parameters__ = []\n  __buffers__ = []\n"


def _with_class(
    archive: Archive, class_name: str, files: Mapping[str, str], methods: Iterable[Signature]
) -> Archive:
    archive["data.pkl"] = dump(empty_object(class_name))
    for path, text in files.items():
        archive[path] = text.encode("latin-1")
    source = "".join(
        f"def {method.name}({', '.join(['self', *map(str, method.parameters)])}):\n{_BODY}"
        for method in methods
    )
    editor = Editor(archive)
    editor.add({}, compiled(source, editor))
    return archive


def _without_constant_defaults(signature: Signature) -> Signature:
    """Drop the defaults that refer to the model's constants, and any defaults before those."""
    parameters = signature.parameters
    last = max(
        (i for i, p in enumerate(parameters) if "CONSTANTS." in (p.default or "")), default=-1
    )
    required = [replace(parameter, default=None) for parameter in parameters[: last + 1]]
    return replace(signature, parameters=(*required, *parameters[last + 1 :]))
