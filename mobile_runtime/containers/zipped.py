"""TorchScript's zip archive. With a bytecode.pkl in it, the lite interpreter can load it too."""

import re
import zipfile
from typing import IO

from inflaters.errors import FormatError
from mobile_runtime.containers.contents import Format, StoredObject
from mobile_runtime.containers.pickles import read_pickle
from mobile_runtime.limits import Limits

_CALL = re.compile(r'"(?:[^"\\\n]|\\.)*"|(?<![\w.])(?:torch|ops\.(\w+))\.(\w+)\(')


class ZipContainer:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        self._zip = zipfile.ZipFile(file)
        # Every record lies in one top folder, whose name means nothing.
        self.records = {info.filename.partition("/")[2]: info for info in self._zip.infolist()}
        if "data.pkl" not in self.records:
            raise FormatError(
                f"{name} is a zip archive, but not a TorchScript model. "
                "Unpack it, or save a model with bundler.save or torch.jit.save."
            )
        if "constants.pkl" not in self.records:
            raise FormatError(
                f"{name} comes from torch.save: it holds a state dict or a Python module, not "
                "TorchScript. Load it, then use torch.jit.script or torch.jit.trace."
            )
        self.format: Format = "lite" if "bytecode.pkl" in self.records else "torchscript"

    def root(self) -> StoredObject:
        Limits.current().check("bundle_bytes", self.size_of("data.pkl"), self._name)
        root = read_pickle(self.read("data.pkl"), "data")
        if not isinstance(root, StoredObject):
            raise ValueError("data.pkl holds no module")
        return root

    def size_of(self, storage: str) -> int:
        return self.records[storage].file_size

    def size_in_file(self, storage: str) -> int:
        return self.records[storage].compress_size

    def read(self, storage: str) -> bytes:
        return self._zip.read(self.records[storage])

    def open(self, name: str) -> IO[bytes]:
        return self._zip.open(self.records[name])

    def extra_files(self) -> dict[str, bytes]:
        names = [name for name in self.records if name.startswith("extra/")]
        return {name.removeprefix("extra/"): self.read(name) for name in names}

    def constants(self) -> object:
        return read_pickle(self.read("constants.pkl"), "constants")

    def sources(self) -> dict[str, str]:
        paths = [name for name in self.records if re.fullmatch(r"code/.*\.py", name)]
        return {path[5:-3].replace("/", "."): self.read(path).decode("latin-1") for path in paths}

    def operators(self) -> set[str]:
        calls = (call for text in self.sources().values() for call in _CALL.findall(text))
        return {f"{space or 'aten'}::{name}" for space, name in calls if name}

    def check(self) -> None:
        damaged = self._zip.testzip()
        if damaged:
            raise ValueError(f"{damaged} fails its checksum")
