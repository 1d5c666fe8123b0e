"""Only torch's own files need torch to be read."""

import json

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from PIL import Image

from tests.support.commands import python
from tests.support.paths import ROOT
from tests.support.sources import heic, m4a, tokenizer_json, write

READ = """if True:
    import json, sys
    sys.modules["torch"] = None
    sys.path.insert(0, sys.argv[1])
    from pathlib import Path
    from bundler.sources.inputs import Reader
    from bundler.sources.options import Context
    from inflaters.conversions import decode
    from inflaters.templates import Template
    from mobile_runtime.formats.signatures import ValueType

    for text in sys.argv[2:]:
        read = Reader(Path(), Context()).argument(text, ValueType("Tensor"), "x")
        tensor = read.resolve(0).regenerate() if isinstance(read, Template) else read.value
        values = decode(tensor.array, tensor.dtype).ravel()[:2].tolist()
        print(json.dumps([tensor.dtype.name, values]))
"""


@pytest.mark.slow
@pytest.mark.usefixtures("inside")
def test_every_other_kind_of_input_is_read_without_torch():
    pair = np.array([0.5, -0.25], np.float32)
    np.save("x.npy", pair)
    np.savez("x.npz", a=pair)
    pair.tofile("x.bin")
    safetensors.torch.save_file({"a": torch.tensor(pair).to(torch.float8_e5m2)}, "x.safetensors")
    soundfile.write("x.wav", pair, 8000)
    soundfile.write("silence.flac", np.zeros(9), 16_000)
    white = np.full((16, 16, 3), 255, np.uint8)
    Image.fromarray(white).save("x.png")
    write("c.json", '{"size": 2}')
    both = pair.tolist()
    cases = {
        "x.npy,dtype=bfloat16": ["bfloat16", both],
        "x.npz,dtype=float8_e4m3fn": ["float8_e4m3fn", both],
        "x.safetensors": ["float8_e5m2", both],
        "x.safetensors,dtype=half,shape=1x2": ["float16", both],
        "x.bin,dtype=float32,shape=2": ["float32", both],
        write("x.json", "[0.5, -0.25]"): ["float32", both],
        write("x.csv", "0.5;-0.25"): ["float32", both],
        "x.wav": ["float32", both],
        "silence.flac,features=whisper": ["float32", [-1.5, -1.5]],
        write("x.m4a", m4a(np.tile(pair, (1, 800)), "alac")): ["float32", both],
        "x.png,preprocessor=c.json,memory_format=channels_last": ["float32", [1, 1]],
        write("x.heic", heic(white)): ["float32", [1, 1]],
        write("t.json", tokenizer_json()) + ",text=b": ["int64", [6, 4]],
        "arange:2,start=3,dtype=bfloat16": ["bfloat16", [3, 4]],
        "[0.5, -0.25],dtype=bfloat16": ["bfloat16", both],
    }
    done = python("-c", READ, ROOT, *cases)
    assert done.returncode == 0, done.stderr
    assert dict(zip(cases, map(json.loads, done.stdout.splitlines()), strict=True)) == cases
