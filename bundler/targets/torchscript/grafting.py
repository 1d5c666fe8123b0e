"""Adds a bundle to a TorchScript or lite archive, or removes one, without loading the model."""

import itertools
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bundler.targets.self_tests import check_names_are_free
from bundler.targets.torchscript.accessors import accessor_source
from bundler.targets.torchscript.assembler import Fields, Scope
from bundler.targets.torchscript.bytecode import compile_methods
from bundler.targets.torchscript.debug import debug_records, drop_debug
from bundler.targets.torchscript.editor import CompiledMethod, Editor, source_path
from bundler.targets.torchscript.pickle_trees import byte_tensor, node_of
from bundler.targets.torchscript.receipt import RECEIPT, add_receipt, take_receipt
from bundler.targets.torchscript.self_test import SelfTest
from bundler.targets.torchscript.zip_records import Content
from bundler.targets.torchscript.zips import Archive, compact
from inflaters.deflate import deflate_in_parts
from inflaters.errors import ModelError
from mobile_runtime.formats.torchscript import METHOD, STRING
from mobile_runtime.manifest import (
    ATTRIBUTE,
    GENERATOR,
    GET_INDEX,
    RUN_SELF_TEST,
    Manifest,
    Payload,
    bundle_methods,
    payload_spans,
    write_bundle,
)
from mobile_runtime.support import Limits

PLAIN_OPERATORS = 3  # the version of a file in which no operator has ever changed its meaning
_WRAP = "Wrap it, for instance in torch.nn.Sequential, and script the wrapper."
_START_OF_METHOD = re.compile(r"^(?=def )", re.MULTILINE)


@dataclass(frozen=True)
class CompiledHelpers:
    """The methods that build a bundle's custom values."""

    methods: Sequence[CompiledMethod] = ()
    operator_version: int = 0  # that their code was written for


def check_can_carry_bundle(editor: Editor) -> None:
    if not editor.keeps_attributes:
        raise ModelError(
            f"This module saves itself through __getstate__, which would drop the samples. {_WRAP}"
        )
    if editor.shares_class:
        raise ModelError(
            "This module has the same TorchScript class as one inside it, which would lack the "
            f"samples' attributes. {_WRAP}"
        )


def strip_bundle(
    archive: Archive,
    *,
    had_self_test: bool,
    nested: Mapping[str, Collection[str]],
    keep_debug: bool = False,
) -> None:
    """Remove every bundle. `nested` has the methods of those in submodules, by class.

    Debug records stay also if they were kept when the bundle was added.
    """
    if (not keep_debug and RECEIPT not in archive) or _debug_shows_samples(archive):
        drop_debug(archive)
    removed = _undo(archive, had_self_test)
    _check_whole(archive, removed)
    if nested:
        _check_unused(archive, {x for c in nested for x in _remove(Editor(archive, c), nested[c])})


def set_bundle(
    archive: Archive,
    manifest: Manifest,
    helpers: CompiledHelpers,
    *,
    had_self_test: bool,
    self_test: SelfTest | None = None,
    keep_debug: bool = False,
    for_loading: bool = False,
) -> None:
    """Write `manifest` into the archive, replacing any bundle.

    With `for_loading`, skip compression and the receipt, as the archive is only loaded, not kept.
    """
    generators = [GENERATOR + method.name for method in manifest.methods if method.opaque]
    exact = not for_loading and (keep_debug or not debug_records(archive))
    if not keep_debug or _debug_shows_samples(archive):
        drop_debug(archive)
    removed = _undo(archive, had_self_test, generators)
    original = archive.copy()
    _attach(archive, manifest, helpers, self_test, deflate=not for_loading)
    _check_whole(archive, removed)
    if exact:
        undone = archive.copy()
        _detach(undone, self_test is not None, generators)
        add_receipt(archive, original, undone, always=bool(debug_records(archive)))


def operator_version(archive: Archive) -> int:
    return int(archive[version_record(archive)])


def version_record(archive: Archive) -> str:
    return ".data/version" if ".data/version" in archive else "version"


def _debug_shows_samples(archive: Archive) -> bool:
    """Return whether the debug records hold a bundle's source, as after torch saves it again."""
    return any(ATTRIBUTE.encode() in archive[name] for name in debug_records(archive))


def _undo(archive: Archive, self_test: bool, spared: Collection[str] = ()) -> set[str]:
    entries = take_receipt(archive)
    removed = _detach(archive, self_test, spared)
    for entry in entries:
        archive.put(entry.name, entry.original(archive[entry.name]))
    return removed


def _detach(archive: Archive, self_test: bool, spared: Collection[str]) -> set[str]:
    """Remove the members of a bundle, and return their names."""
    editor = Editor(archive)
    return _remove(editor, {*bundle_methods(editor.methods, self_test=self_test)} - {*spared})


def _remove(editor: Editor, methods: Collection[str]) -> set[str]:
    # Upstream's first release had one attribute, without a method's name.
    attributes = [name for name in editor.attributes if name.startswith(ATTRIBUTE.rstrip("_"))]
    if methods or attributes:
        editor.remove(attributes, methods)
    return {*attributes, *methods}


def _attach(
    archive: Archive,
    manifest: Manifest,
    helpers: CompiledHelpers,
    self_test: SelfTest | None,
    *,
    deflate: bool,
) -> None:
    editor, payload = Editor(archive), Payload()
    check_can_carry_bundle(editor)
    source = accessor_source(manifest, payload)
    if self_test:
        check_names_are_free([RUN_SELF_TEST, GET_INDEX], {*editor.methods, *editor.attributes})
        source += self_test.source(payload)
    blob = write_bundle(manifest, payload)
    Limits.current().check("bundle_bytes", len(blob), "The bundle")
    key = next(str(number) for number in itertools.count() if f"data/{number}" not in archive)
    if deflate:
        content = compact(blob, deflate_in_parts(blob, payload_spans(blob, "the bundle")))
    else:
        content = Content.of(blob)
    archive.put(f"data/{key}", content)
    first, *others = (ATTRIBUTE + method.name for method in manifest.methods)
    attributes = {first: ("Tensor", byte_tensor(key, len(blob)))}
    attributes |= {name: ("int", node_of(0)) for name in others}  # optimize_for_mobile asks for it
    editor.add(attributes, [*helpers.methods, *compiled(source, editor, list(attributes))])
    if helpers.operator_version > max(operator_version(archive), PLAIN_OPERATORS):
        archive[version_record(archive)] = f"{helpers.operator_version}\n".encode()


def compiled(source: str, editor: Editor, added: Sequence[str] = ()) -> list[CompiledMethod]:
    """Compile methods for a module that is about to gain the attributes in `added`."""

    def fields(named_tuple: str) -> Fields:
        name = named_tuple.rpartition(".")[2]
        text = editor.archive[source_path(named_tuple)].decode("latin-1")
        (body,) = re.findall(rf"^class {name}\(NamedTuple\):\n((?: .*\n)*)", text, re.MULTILINE)
        return re.findall(r"^  (\w+) : ([^=\n]*[^=\s])", body, re.MULTILINE)

    scope = Scope(editor.class_name, [*editor.attributes, *added], fields)
    methods = []
    for text in _START_OF_METHOD.split(source)[1:]:
        entry = node_of(compile_methods(text, scope)[0].entry()) if editor.is_lite else None
        name = text.removeprefix("def ").partition("(")[0]
        methods.append(CompiledMethod(name, textwrap.indent(text, "  "), entry))
    return methods


def _check_whole(archive: Archive, removed: set[str]) -> None:
    editor = Editor(archive)
    named = set(re.findall(rf"{STRING}|\bself\)?\.(\w+)", editor.class_source()))
    missing = named - {*editor.methods, *editor.attributes}
    if lost := sorted(missing & removed):
        raise ModelError(
            f"A method of {archive.name} itself uses {lost[0]}, which is part of its samples. "
            "Remove that method, or add samples with --companion."
        )


def _check_unused(archive: Archive, removed: set[str]) -> None:
    """Raise if the code that is left uses a member which submodules have lost."""
    paths = (name for name in archive.records if re.fullmatch(r"code/.*\.py", name))
    code = "".join(archive[path].decode("latin-1") for path in paths)
    used = set(re.findall(rf"{STRING}|\.(\w+)", code)) - set(METHOD.findall(code))
    if lost := sorted(used & removed):
        raise ModelError(
            f"{archive.name} itself uses {lost[0]}, which is part of a submodule's samples. "
            "Remove that call, and script the model again."
        )
