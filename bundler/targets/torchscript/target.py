"""Gives a TorchScript or lite file a bundle by editing it as data.

torch is imported only to compile `custom` values, and to turn a flatbuffer or full TorchScript into
a lite zip.
"""

import functools
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from bundler.targets.base import Target
from bundler.targets.torchscript import grafting
from bundler.targets.torchscript.accessors import least_operators
from bundler.targets.torchscript.debug import debug_records, drop_debug
from bundler.targets.torchscript.editor import BYTECODE, Editor
from bundler.targets.torchscript.helpers import ScriptHelpers
from bundler.targets.torchscript.machine import code_bytes
from bundler.targets.torchscript.notes import runtime_notes
from bundler.targets.torchscript.receipt import RECEIPT
from bundler.targets.torchscript.self_test import SelfTest
from bundler.targets.torchscript.stand_ins import companion_archive
from bundler.targets.torchscript.tidying import compact_code, foreign_records, tidied
from bundler.targets.torchscript.zips import Archive
from inflaters.recipes import LOOPS, Op, Recipe
from mobile_runtime.formats import Signature, model_in, parsing
from mobile_runtime.formats.torchscript import (
    FLATBUFFER,
    NEWEST_ZIP,
    TORCHSCRIPT,
    ScriptInfo,
    result_types,
)
from mobile_runtime.manifest import Manifest
from mobile_runtime.support import PathLike, permissions, replacing


class ScriptTarget(Target):
    model: ScriptInfo
    deflates = runs_in_process = True
    missing_method_hint = (
        " Other methods than forward need @torch.jit.export, or torch.jit.trace_module."
    )

    def __init__(self, model: ScriptInfo, *, companion: bool = False) -> None:
        super().__init__()
        self.model, self.companion = model, companion

    @functools.cached_property
    def helpers(self) -> ScriptHelpers:  # type: ignore[override]
        return ScriptHelpers(self.model, self._archive(), companion=self.companion)

    def signatures(self, known_names: Mapping[str, Sequence[str]]) -> Mapping[str, Signature]:
        with parsing(self.model.path):
            editor = Editor(self._archive())
            grafting.check_can_carry_bundle(editor)
            own = {*editor.methods} - {*self.model.added_methods}
        return {name: x for name, x in self.model.signatures.items() if name in own}

    def costs(self, samples: int) -> dict[Op, float]:
        # The samples share their code.
        return {op: code_bytes(op) / max(samples, 1) for op in Op if op not in LOOPS}

    def least_operators(self, recipe: Recipe) -> set[str]:
        return least_operators(recipe)

    def changes_state(self, method: str) -> bool:
        return self.companion or self.model.changes_state(method)

    def write(self, manifest: Manifest | None, path: PathLike) -> None:
        lite = self._is_lite(path)
        archive = self._archive(lite=lite)
        self._edit(archive, manifest, keep_debug=self.keep_debug)
        if manifest:
            self.notes |= dict.fromkeys(runtime_notes(self.model, manifest, lite=lite))
        elif debug_records(archive):
            self.notes[
                "The debug records stay, as the samples were added with --keep-debug. "
                "Strip the result once more to drop them."
            ] = None
        self._write(archive, path, from_torch=self._needs_torch(lite))

    def in_memory(self, manifest: Manifest | None) -> Any:
        from bundler.targets.torchscript import copies

        archive = self._archive()
        archive.records.pop(BYTECODE, None)
        self._edit(archive, manifest, keep_debug=True, for_loading=True)
        return copies.loaded_archive(archive, self._extra_files())

    def save(self, path: PathLike, *, debug: bool, extra_files: Mapping[str, bytes]) -> None:
        lite = self._is_lite(path)
        archive = self._archive(lite=lite)
        self._save(archive, path, debug, extra_files, from_torch=self._needs_torch(lite))

    def _save(
        self,
        archive: Archive,
        path: PathLike,
        debug: bool,
        extra_files: Mapping[str, bytes],
        *,
        from_torch: bool,
    ) -> None:
        """Write the archive.

        The accessors are generated again if possible, as torch bloats them.
        """
        archive.records.pop(RECEIPT, None)
        bundle, signatures = self.model.bundle, self.model.signatures
        if bundle.size and all(
            not m.opaque and m.name in signatures and signatures[m.name].types == m.argument_types
            for m in bundle.manifest.methods
        ):
            for helper in bundle.manifest.helpers:
                self.helpers.restore(helper)
            self._edit(archive, bundle.manifest, keep_debug=debug)
            archive.records.pop(RECEIPT, None)
        elif not debug:
            drop_debug(archive)
        for name, data in extra_files.items():
            archive[f"extra/{name}"] = data
        compact_code(archive)
        self._write(archive, path, from_torch=from_torch)

    def _edit(
        self,
        archive: Archive,
        manifest: Manifest | None,
        *,
        keep_debug: bool | None,
        for_loading: bool = False,
    ) -> None:
        if keep_debug is None:
            keep_debug = RECEIPT in archive  # which it has if they were kept before
        with parsing(self.model.path):
            had_self_test = self.model.has_self_test
            if manifest is None:
                grafting.strip_bundle(
                    archive,
                    had_self_test=had_self_test,
                    nested=self._nested_methods(archive),
                    keep_debug=keep_debug,
                )
                return
            # A zip has checksums of its own, so only a companion needs to say what its model is.
            if self.companion:
                manifest = replace(manifest, model=manifest.model or self.model.digest)
            helpers = self.helpers.compiled(archive)
            grafting.set_bundle(
                archive,
                manifest,
                helpers,
                had_self_test=had_self_test,
                self_test=self._self_test(archive, manifest) if manifest.self_test else None,
                keep_debug=keep_debug,
                for_loading=for_loading,
            )

    def _nested_methods(self, archive: Archive) -> Mapping[str, Collection[str]]:
        return self.model.nested_methods and self._model_in(archive).nested_methods

    def _model_in(self, archive: Archive) -> ScriptInfo:
        if archive.comes_from(self.model.file):
            return self.model
        archive.write(converted := io.BytesIO())  # in which torch has given classes other names
        return cast(ScriptInfo, model_in(converted.getvalue(), self.model.path))

    def _self_test(self, archive: Archive, manifest: Manifest) -> SelfTest:
        # A flatbuffer has no source to tell the types, but the zip that is made of it has.
        editor = Editor(archive)
        results = result_types(editor.class_source(), self.model.definitions)
        digest = self._model_in(archive).digest
        self_test = SelfTest(
            self.model, results, manifest, editor.unbound_methods, editor.class_name, digest
        )
        self.notes |= dict.fromkeys(self_test.notes())
        return self_test

    def _write(self, archive: Archive, path: PathLike, *, from_torch: bool) -> None:
        with replacing(path, permissions(self.model.path)) as file:
            (tidied(archive) if from_torch else archive).write(file)
            if from_torch and BYTECODE in archive:
                from bundler.targets.torchscript.private import check_loads_in_lite

                file.flush()  # torch's exporter writes some files that its interpreter refuses
                check_loads_in_lite(str(file.name))

    def _is_lite(self, path: PathLike) -> bool:
        return self.model.format is not TORCHSCRIPT or Path(path).suffix.lower() == ".ptl"

    def _needs_torch(self, lite: bool) -> bool:
        converts = self.model.format is FLATBUFFER or (lite and self.model.format is TORCHSCRIPT)
        return converts and not self.companion

    def _archive(self, *, lite: bool = False) -> Archive:
        """Return an archive to edit. It has bytecode if `lite`, or if the model has."""
        model = self.model
        if self.companion:
            version = min(model.container.requirements().bytecode_version or NEWEST_ZIP, NEWEST_ZIP)
            signatures = model.signatures.values()
            return companion_archive(signatures, model.definitions, version if lite else None)
        return (self._as_lite if self._needs_torch(lite) else self._as_read).copy()

    @functools.cached_property
    def _as_read(self) -> Archive:
        with parsing(self.model.path):
            return Archive.read(self.model.file, self.model.path)

    @functools.cached_property
    def _as_lite(self) -> Archive:
        from bundler.targets.torchscript import copies, private

        exported = private.serialise(copies.loaded(self.model), lite=True)
        archive = Archive.read(io.BytesIO(exported), self.model.path)
        for name, data in self._records_to_carry():
            archive[name] = data
        if self.model.format is FLATBUFFER:
            self.notes[
                f"{self.model.path} is a flatbuffer, which cannot be edited. The result is a lite "
                f"zip of bytecode version {NEWEST_ZIP}, which the same runtimes load."
            ] = None
        return archive

    def _records_to_carry(self) -> Iterator[tuple[str, bytes]]:
        """Yield the records that torch drops when it loads a model, such as extra files."""
        yield from ((f"extra/{name}", data) for name, data in self._extra_files().items())
        if self.model.format is not FLATBUFFER:
            yield from ((name, self._as_read[name]) for name in foreign_records(self._as_read))

    def _extra_files(self) -> dict[str, bytes]:
        return self.model.container.extra_files()
