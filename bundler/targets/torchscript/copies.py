"""Independent copies of a module, with or without its bundle.

A copy is made by saving and loading. That gives it classes of its own, so that adding methods
cannot touch other instances, and it keeps tied weights, views and hooks. torch's
`_hack_do_not_use_clone_module_with_class` unties weights and makes hooked models unloadable.
"""

import io
import re
import shutil
import weakref
import zipfile

import torch

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module
from inflaters.errors import ModelError
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.manifest.model import ACCESSORS, ATTRIBUTE, GENERATOR, GET_ALL, Manifest
from mobile_runtime.manifest.reader import read_bundle

# torch.jit.load forgets a file's extra files, so they travel beside the modules that we load.
EXTRA_FILES: weakref.WeakKeyDictionary[Module, dict[str, bytes]] = weakref.WeakKeyDictionary()


def loaded(model: ModelInfo) -> Module:
    model.check_intact()
    module = private.deserialise(model.read_bytes(), model.path)
    EXTRA_FILES[module] = model.container.extra_files()
    return module


def bundle_methods(module: Module) -> list[str]:
    """The methods that a bundle, ours or upstream's, has added or taken over."""
    names = private.method_names(module)
    return [
        name
        for name in names
        if name.startswith(ACCESSORS)
        or (name.startswith(GENERATOR) and GET_ALL + name.removeprefix(GENERATOR) in names)
    ]


def manifest_of(module: Module) -> Manifest | None:
    blobs = (private.attribute(module, ATTRIBUTE + name) for name in private.method_names(module))
    blob = next((blob for blob in blobs if isinstance(blob, torch.Tensor)), None)
    return None if blob is None else read_bundle(blob.numpy().tobytes(), "the model")


def bare_copy(module: Module) -> Module:
    """A copy without any bundle."""
    archive = private.serialise(module)
    methods = bundle_methods(module)
    if methods or any(
        private.attribute(module, ATTRIBUTE + name) is not None
        for name in private.method_names(module)
    ):
        archive = _without(archive, private.class_name(module), methods)
    copy = private.deserialise(archive)
    EXTRA_FILES[copy] = EXTRA_FILES.get(module, {})
    return copy


def check_can_carry_bundle(module: Module) -> None:
    if "__getstate__" in private.method_names(module):
        raise ModelError(
            "This module saves itself through __getstate__, which would drop the samples. "
            "Wrap it, for instance in torch.nn.Sequential, and script the wrapper."
        )


def _without(archive: bytes, class_name: str, methods: list[str]) -> bytes:
    """Edit the class's source. The loader ignores stored attributes that it does not declare."""
    qualifier, _, name = class_name.rpartition(".")
    members = "|".join(
        [
            rf"^  {ATTRIBUTE.rstrip('_')}\w* : .*\n",
            *(rf"^  def {m}\(.*\n(?:   .*\n)*" for m in methods),
        ]
    )

    def edit(block: re.Match[str]) -> str:
        # Blanks keep the offsets that debug records point to.
        return re.sub(members, lambda m: " " * (len(m[0]) - 1) + "\n", block[0], flags=re.M)

    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for info in old.infolist():
            if info.filename.partition("/")[2] == f"code/{qualifier.replace('.', '/')}.py":
                source = old.read(info).decode("latin-1")
                source = re.sub(rf"^class {name}\(.*\n(?: .*\n)*", edit, source, flags=re.M)
                new.writestr(info.filename, source.encode("latin-1"))
            else:
                with (
                    old.open(info) as record,
                    new.open(info.filename, "w", force_zip64=True) as out,
                ):
                    shutil.copyfileobj(record, out)
    return result.getvalue()
