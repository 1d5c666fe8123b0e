"""Round trips through files, and looks inside them."""

import io
import tempfile
import zipfile
from pathlib import Path

import torch
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from mobile_runtime.manifest.reader import read_bundle
from tests.support.models import Identity, script


def saved(model, suffix=".ptl"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model{suffix}")
        bundler.save(model, path)
        return path.read_bytes()


def lite(model):
    return _load_for_lite_interpreter(io.BytesIO(saved(model)))


def reloaded(model):
    return torch.jit.load(io.BytesIO(model.save_to_buffer()))


def manifest_of(model, method="forward"):
    blob = getattr(model, f"_bundled_inputs_deflated_{method}").numpy().tobytes()
    return read_bundle(blob, "the model")


def regenerate(value, **options):
    """`value` as the lite interpreter regenerates it."""
    model = bundler.bundle(script(Identity()), [(value,)], expect=None, **options)
    return lite(model).run_method("get_bundled_input_for_forward", 0)[0]


def edit_record(path, suffix, change):
    """Rewrite the one record of a zip whose name ends in `suffix`."""
    with zipfile.ZipFile(path) as old:
        records = {name: old.read(name) for name in old.namelist()}
    (name,) = (name for name in records if name.endswith(suffix))
    records[name] = change(records[name])
    with zipfile.ZipFile(path, "w") as new:
        for name, data in records.items():
            new.writestr(name, data)


def growth(model, samples, saver=saved, **options):
    return len(saver(bundler.bundle(model, samples, expect=None, **options))) - len(saver(model))


def stock(model):
    return model.save_to_buffer()
