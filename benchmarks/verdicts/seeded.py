"""A seeded part, which CI runs: five faults and the quick healthy variants of MiniLM.

Prints each variant's kind and the default check's verdict, as JSON.
"""

import json
import random
import tempfile
from pathlib import Path

import torch

from benchmarks.verdicts.__main__ import outcome
from benchmarks.verdicts.tasks import ENCODER
from benchmarks.verdicts.variants import PRECISIONS, Family

_SLOW = ("arm64", "ExecuTorch", "kernels")


def main() -> None:
    torch.set_grad_enabled(False)
    torch.backends.quantized.engine = "qnnpack"
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for precision in PRECISIONS:
            family = Family(ENCODER, precision, Path(folder))
            variants = [x for x in family.variants() if not x.name.startswith(_SLOW)]
            faults = random.Random(precision).sample([x for x in variants if not x.healthy], 5)
            for variant in (*(x for x in variants if x.healthy), *faults):
                if found := outcome(family, variant):
                    verdict = {
                        "healthy": variant.healthy,
                        "passes": "default" not in found.failed_by,
                    }
                    rows.append({"precision": precision, "name": variant.name, **verdict})
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
