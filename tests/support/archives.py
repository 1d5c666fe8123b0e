"""TorchScript files as torch's own savers and other tools write them."""

import io
import zipfile
from pathlib import Path

from torch import nn
from torch.jit.mobile import _backport_for_mobile_to_buffer

from tests.support.models import script


def records(source):
    """Return what each record of a zip holds, by its name within the top folder."""
    with zipfile.ZipFile(
        source if isinstance(source, str | Path) else io.BytesIO(source)
    ) as zipped:
        return {name.partition("/")[2]: zipped.read(name) for name in zipped.namelist()}


def lite_bytes(model, version=8):
    """Return a lite zip of any bytecode version. torch writes 9 only into a flatbuffer."""
    data = model._save_to_buffer_for_lite_interpreter()
    if version < 8:
        return _backport_for_mobile_to_buffer(io.BytesIO(data), version)
    if version == 9:
        bytecode = records(data)["bytecode.pkl"].replace(b"K\x08", b"K\x09", 1)
        return rezipped(records(data) | {"bytecode.pkl": bytecode})
    return data


class _Pipe(io.BytesIO):
    """Makes zipfile write data descriptors, as it cannot go back to a header."""

    def seek(self, *_):
        raise OSError


def rezipped(contents, *, level=0, zip64=False, streamed=False, comment=b""):
    file = _Pipe() if streamed else io.BytesIO()
    method = zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=level) as zipped:
        zipped.comment = comment
        for name, data in contents.items():
            with zipped.open(f"modèle/{name}", "w", force_zip64=zip64) as record:
                record.write(data)
    return file.getvalue()


def calling(operator):
    """Return a lite file whose forward calls an operator that torch does not have."""
    contents, name = records(lite_bytes(script(nn.Tanh()))), operator.encode()
    source = f"ops.{operator.replace('::', '.')}".encode()
    counted = len(name).to_bytes(4, "little") + name
    return rezipped(
        {
            key: data.replace(b"torch.tanh", source).replace(b"\x0a\0\0\0aten::tanh", counted)
            for key, data in contents.items()
            if "debug" not in key
        }
    )


def zip_without_source(model, path):
    kept = {name: x for name, x in records(lite_bytes(model)).items() if "code/" not in name}
    Path(path).write_bytes(rezipped(kept))
