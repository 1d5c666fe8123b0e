"""Modules loaded from files and archives.

A copy of a module is made by saving and loading. That gives it classes of its own, so that its
methods cannot touch other instances, and it keeps tied weights, views and hooks. torch's
`_hack_do_not_use_clone_module_with_class` unties weights and makes hooked models unloadable.
"""

import io
import weakref

import torch

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module
from bundler.targets.torchscript.zips import Archive
from mobile_runtime.formats import ModelInfo
from mobile_runtime.manifest import (
    ATTRIBUTE,
    GET_INDEX,
    RUN_SELF_TEST,
    Manifest,
    bundle_methods,
    read_bundle,
)

# torch.jit.load forgets a file's extra files, so they travel beside the modules that we load.
EXTRA_FILES: weakref.WeakKeyDictionary[Module, dict[str, bytes]] = weakref.WeakKeyDictionary()


def loaded(model: ModelInfo) -> Module:
    model.check_intact()
    module = private.deserialise(model.read_bytes(), model.path)
    EXTRA_FILES[module] = model.container.extra_files()
    return module


def loaded_archive(archive: Archive, extra_files: dict[str, bytes] | None = None) -> Module:
    file = io.BytesIO()
    archive.write(file)
    module = private.deserialise(file.getvalue(), archive.name)
    private.forget_source_ranges(module, added_methods(module))
    EXTRA_FILES[module] = extra_files or {}
    return module


def added_methods(module: Module) -> list[str]:
    """Return the names of the methods that belong to a bundle."""
    names = private.method_names(module)
    manifest = manifest_of(module) if GET_INDEX in names or RUN_SELF_TEST in names else None
    return bundle_methods(names, self_test=bool(manifest and manifest.self_test))


def manifest_of(module: Module) -> Manifest | None:
    blobs = (private.attribute(module, ATTRIBUTE + name) for name in private.method_names(module))
    blob = next((blob for blob in blobs if isinstance(blob, torch.Tensor)), None)
    return None if blob is None else read_bundle(blob.numpy().tobytes(), "the model")
