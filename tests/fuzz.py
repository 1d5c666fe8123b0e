"""Fuzzes one parser with atheris: python -m tests.fuzz PARSER FOLDER [libFuzzer's flags].

FOLDER keeps the corpus, and an input for each kind of fault.
"""

import contextlib
import os
import sys
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["bundler", "inflaters", "mobile_runtime"]):
    import bundler
    from tests.support.parsers import PARSERS

    # Packages load their modules on first use, and one that loaded later would go unobserved.
    parse, seeds = PARSERS[sys.argv[1]]
    for seed in seeds():
        with contextlib.suppress(bundler.Error):
            parse(seed)


def main(name, folder, *flags):
    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def once(data):
        try:
            parse(data)
        except bundler.Error:
            pass
        except Exception as error:  # noted, so that one run finds every kind
            place = traceback.extract_tb(error.__traceback__)[-1]
            fault = Path(folder, f"fault-{name}-{type(error).__name__}-{place.name}-{place.lineno}")
            if not fault.exists():
                fault.write_bytes(data)
                traceback.print_exc()

    warnings.simplefilter("ignore")
    settings = [
        "-timeout=10",
        "-rss_limit_mb=1500",
        f"-artifact_prefix={folder}{os.sep}fault-{name}-",
    ]
    atheris.Setup([sys.argv[0], str(corpus), *settings, *flags], once)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
