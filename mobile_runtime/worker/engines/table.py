"""The table of engines. Importing it imports torch."""

from mobile_runtime.wire.protocol import EngineName
from mobile_runtime.worker.engines.base import Engine
from mobile_runtime.worker.engines.executorch import ExecuTorch
from mobile_runtime.worker.engines.torchscript import FullModel, LiteModel, Torch

ENGINES: dict[EngineName, Engine] = {
    "jit": Torch(FullModel),
    "lite": Torch(LiteModel),
    "executorch": ExecuTorch(),
}
