"""Every parser of ours, as a function from bytes that may raise only `bundler.Error`.

`tests.fuzz` drives these with atheris, and `test_damage` with seeded mutations.
"""

import contextlib
import functools
import io
import json
import zlib
from dataclasses import replace

import numpy as np
import soundfile
from PIL import Image

import bundler
import mobile_runtime
from bundler.api import inspect
from bundler.cli.destination import FORMATS
from bundler.cli.size import SIZE_FORMATS
from bundler.gate.config import Overrides, read_gates
from bundler.reports import contents, formats, treemap
from bundler.size import checking, config
from bundler.sources.inputs import Reader
from bundler.sources.numbers import as_array
from bundler.sources.options import Context
from bundler.sources.pictures import PictureOptions, read_picture
from bundler.sources.preprocessors import with_preprocessor
from bundler.sources.screening import screen
from bundler.sources.spec import read_spec
from bundler.sources.tables import TableOptions, read_table
from bundler.sources.text import read_json
from bundler.sources.tokens import Tokenizer
from mobile_runtime.formats.bundles import Bundle, no_samples, regenerated
from mobile_runtime.formats.signatures import Parameter, Signature, parse_type
from mobile_runtime.formats.table import open_model
from mobile_runtime.manifest import Manifest, Payload, blob, reader, write_bundle
from mobile_runtime.manifest.model import FOOTER
from mobile_runtime.wire.results import Benchmark
from mobile_runtime.wire.saved import read_benchmarks
from tests.support import check_parsers, data_parsers, model_parsers
from tests.support.archives import records
from tests.support.fuzz_inputs import code_of, joined, split, with_code
from tests.support.hostile import manifest, sealed, tensor
from tests.support.paths import FIXTURES
from tests.support.primitives import LOOP_CASES, as_template
from tests.support.replies import REQUESTS, parse_reply, real_reply, replayed
from tests.support.scratch import written
from tests.support.sources import PIXELS, heic, m4a, tokenizer_json

SMALL = FIXTURES / "exported.ptl"
_MOST_BYTES = 2**22  # larger tensors are legal, and only slow


def samples_of(path, manifest=None):
    """All that a file's samples are, or those of `manifest` in it, as `extract` would give it."""
    with open_model(path) as model:
        if manifest:
            model.bundle = Bundle(model.path, model.format.runtime, manifest, {})
        list(contents.inspection_lines(inspect.inspect(model)))
    bundle, found = model.bundle, []
    for key, sample in bundle.manifest.samples().items():
        for value in sample.values():
            if (
                value.tensor
                and max(value.tensor.raw_bytes, value.tensor.memory_bytes) < _MOST_BYTES
            ):
                found.append(regenerated(value.tensor, value.checksum, "it").array.tobytes())
        found.append((key, sample.name, sample.note, sample.expectation))
    if not found:
        raise no_samples(bundle.path)
    return found


def container(data):
    path = written(data)

    def traits():
        with open_model(path) as model:
            signatures = model.signatures.values()
            defaults = [p.fallback() for x in signatures for p in x.parameters if p.fallback]
            return (
                (model.precision.quantized, model.precision.floats),
                list(map(model.precision.behaviour, model.signatures)),
                list(map(str, signatures)),
                defaults,
                model.container.extra_files(),
            )

    def for_worker():
        with open_model(path) as model:
            return model.for_worker

    def size():
        report = checking.check([config.Rule(models=(path,))], download=False)
        assert sum(map(abs, report.parts.values())) == report.total == len(data)
        return [formats.render(report, kind, 5) for kind in ("table", "operators")], list(
            treemap.tiles(*report.models)
        )

    def strip():
        return data[4:8] == b"ET12" and bundler.strip(path)

    for read in (traits, size, strip, for_worker):
        with contextlib.suppress(bundler.Error):
            read()
    return samples_of(path)


@functools.cache
def _records():
    return records(SMALL)


def _pickle(data):
    return container(with_code(_records(), data))


@functools.cache
def _bundle(name):
    with open_model(FIXTURES / name) as model:
        opened = model.container
        (stored,) = (
            x for k, x in opened.root.state.items() if hasattr(x, "storage") and "bundled" in k
        )
        return _unsealed(opened.read(stored.storage))


def _unsealed(data):
    """Return a bundle's payload and its manifest."""
    length = FOOTER.unpack(data[-FOOTER.size :])[0]
    end = len(data) - FOOTER.size - length
    return data[:end], zlib.decompress(data[end : -FOOTER.size], -15)


def _manifest(data):
    whole = sealed(data, _bundle("lite.ptl")[0])
    with contextlib.suppress(bundler.Error):
        blob.argument_spans(whole, "it")
    found = reader.read_bundle(whole, "it")
    return [samples_of(path, found) for path in (SMALL, SMALL.with_suffix(".pte"))]


def _recipe(data):
    """Each byte is a number, and those from 240 up stand for large ones."""
    large = [-1, -(2**63), 2**63 - 1, 2**31, 2**32, 2**40, 2**62, 999, 4096, *range(-9, -2)]
    words, dtype, shape = [large[n - 240] if n >= 240 else n for n in data], 0, ()
    with contextlib.suppress(ValueError):  # the tensor is what the last step makes
        *_, (_, dtype, shape, _) = blob.recipe_steps(words)
    try:
        _manifest(manifest(tensor(dtype % 256, shape, words)))
    except bundler.Error as error:
        if "fails its checksum" not in str(error):  # none is stored, so the recipe itself was sound
            raise


def _recipes():
    with blob.opened(sealed(*_bundle("lite.ptl")[::-1]), "it") as (_, root):
        values = [v for s in root.children(1)[0].children(3) for v in s.children(2) if v.has(5)]
        return [bytes(n % 240 for n in value.child(5).numbers(3, "q")) for value in values]


def _coded(data):
    """A payload and a manifest together, as entropy decoding depends on the stored values too."""
    parts = split(("payload", "manifest"), data)
    for sample in reader.read_bundle(sealed(**parts), "it").samples().values():
        for own in sample.tensors():
            if max(own.raw_bytes, own.memory_bytes) < _MOST_BYTES:
                own.regenerate()


def _coded_bundles():
    with open_model(SMALL) as model:
        method = model.bundle.manifest.method("forward")
    for recipe, _ in LOOP_CASES.values():
        value = replace(method.samples[0].arguments[0], tensor=as_template(recipe).resolve(0))
        sample = replace(method.samples[0], arguments=(value,), expectation=None, note="")
        own = replace(method, samples=(sample,), input_specs=())
        yield joined(_unsealed(write_bundle(Manifest(methods=(own,)), Payload())))


def _spec(data):
    path = written(data, "samples.toml")
    with contextlib.suppress(bundler.Error):
        if b"/" not in data and b"\\" not in data:  # so that no path leaves our own folder
            config.read_rules(path, [])
    entries = read_spec(path)
    parameters = tuple(Parameter(name, parse_type("Dict[str, Tensor]")) for name in ("x", "image"))
    with contextlib.suppress(bundler.Error):
        if b"/" not in data and b"\\" not in data:
            methods = {entry.method: Signature(entry.method, parameters) for entry in entries}
            screen([(entry, path.parent) for entry in entries], methods, "float32")

    reading = Reader(path.parent, Context())
    for entry in entries:
        inputs = entry.inputs if isinstance(entry.inputs, list) else list(entry.inputs.values())
        for given in (x for x in inputs if not set(repr(x)) & set("/\\~")):
            for kind in ("Tensor", "Any", "Dict[str, List[Tuple[int, float]]]", "bool"):
                with contextlib.suppress(bundler.Error):
                    reading.argument(given, parse_type(kind), "it")


def _gate(data):
    return [
        gate.companion_of(SMALL) for gate in read_gates(written(data, "gates.toml"), Overrides())
    ]


_GATES = b"""[[tool.model-bundler.gate]]
path = ["models/*.ptl"]
against = "git:origin/main"
samples = "{folder}/{stem}.samples.ptl"
allow = ["new"]
check = "[1]=topk:5"
max-growth = ["2%", "weights=1.5 MiB"]
max-slowdown = "3%"
max-p90 = ["10%", "20 ms"]
min-tokens-per-s = 20
device = ["local", "adb:1"]
threads = [1, 2]
"""


def _table(data):
    """The first byte chooses the options."""
    choice, text = data[0] if data else 0, data[1:].decode(errors="replace")
    with contextlib.suppress(bundler.Error):
        as_array(read_json(text))
    options = TableOptions(
        delimiter=(None, "comma", "space", "tab")[choice % 4],
        decimal=(None, None, "point", "comma")[choice // 4 % 4],
        skip_rows=(None, None, 0, 1)[choice // 16 % 4],
        skip_columns=choice // 192,
    )
    return read_table(text, options, Context(), "it")


_TABLES = [
    b'\0# prices\n"a b",c\n1.5,-2e3\n3,nan\n',
    b"\0x;y;\n1,5;2;\n\n1.000,25;7;\n",
    b"\2 1 2\n 3 4\n",
    b'\0[[1, 2.5], [true, {"a": null}]]',
]


def _input(data):
    """The first byte chooses the options, and the rest is the file."""
    options = _INPUT_OPTIONS[data[0] % len(_INPUT_OPTIONS) if data else 0]
    path = written(data[1:], "input.bin")
    return Reader(path.parent, Context()).argument(path.name + options, parse_type("Tensor"), "it")


_INPUT_OPTIONS = [
    "",
    ",dtype=int16,shape=2x-1",
    ",dtype=bool,shape=4",
    ",letterbox=5x7,interpolation=bicubic",
    ",features=whisper",
]


def _inputs():
    def saved(save):
        save(file := io.BytesIO())
        return file.getvalue()

    tone = np.sin(np.arange(800, dtype=np.float32))
    pictures = [
        saved(functools.partial(Image.fromarray(PIXELS).save, format=x)) for x in ("PPM", "PNG")
    ]
    write = functools.partial(soundfile.write, data=tone, samplerate=16_000)
    sounds = [saved(functools.partial(write, format=kind)) for kind in ("WAV", "MP3")]
    return [
        b"\0" + saved(functools.partial(np.save, arr=tone[:4])),
        b"\1" + tone[:4].tobytes(),
        b"\2\0\1\1\0",
        *(b"\3" + picture for picture in (*pictures, heic(PIXELS))),
        *(b"\0" + sound for sound in (*sounds, m4a(tone[None]))),
        b"\4" + sounds[0],
    ]


def _preprocessor(data):
    options = with_preprocessor(PictureOptions(preprocessor=str(written(data, "config.json"))))
    if np.max(options.resize or 0) < 500:  # larger sizes are legal, and only slow
        Image.fromarray(PIXELS).save(picture := written(b"", "picture.png"))
        read_picture(picture, options, Context())


_PREPROCESSORS = [
    b'{"feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.875, "size": 8}',
    b'{"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 9}, "resample": 2,'
    b'"crop_size": {"height": 4, "width": 5}, "rescale_factor": 0.5, "image_std": [1, 2, 3]}',
    b'{"image_processor": {"image_processor_type": "ViTImageProcessorFast", "size": [4, 6]}}',
]


def _tokenizer(data):
    first, *_ = (written(x, name) for name, x in split(_tokenizer_files(), data).items())
    tokenizer = Tokenizer(first)
    return tokenizer.decode([*tokenizer.encode("a b", chat=True), *tokenizer.end_tokens])


def _tokenizer_files():
    return {
        "tokenizer.json": tokenizer_json().encode(),
        "tokenizer_config.json": b'{"bos_token": {"content": "<s>"}, "eos_token": "="}',
        "generation_config.json": b'{"eos_token_id": [3, 5]}',
        "chat_template.jinja": b"{{ bos_token }}{% for m in messages %}{{ m|tojson }}{% endfor %}",
    }


def _result(data):
    path = written(data)
    with contextlib.suppress(bundler.Error):
        report = checking.check([config.Rule([SMALL], [])], download=False, against=path)
        for kind in SIZE_FORMATS:
            formats.render(report, kind, 5)
    results = [read_benchmarks(path)]
    if isinstance(results[0], Benchmark):
        results.append(mobile_runtime.compare(path, path, max_slowdown=0.1))
    for result in results:
        for kind in FORMATS:
            formats.render(result, kind)


def _results():
    benchmark, baseline = _files("benchmark.json", "sizes.json")()
    batch = {"kind": "batch", "ok": False, "models": [json.loads(benchmark)]}
    batch["failures"] = [{"model": "a.ptl", "message": "It is damaged."}]
    return [benchmark, baseline, json.dumps(batch).encode()]


def _files(*names):
    return lambda: [(FIXTURES / name).read_bytes() for name in names]


# Each with a function that gives sound inputs.
PARSERS = {
    "manifest": (_manifest, lambda: [_bundle(name)[1] for name in ("lite.ptl", "exported.ptl")]),
    "recipe": (_recipe, _recipes),
    "coded": (_coded, lambda: list(_coded_bundles())),
    "expected": (check_parsers.expected_output, check_parsers.expected_outputs),
    "step": (check_parsers.step, check_parsers.steps),
    "app": (check_parsers.app, check_parsers.app_files),
    "zip": (container, _files("exported.ptl", "companion.ptl")),
    "pickle": (_pickle, lambda: [joined(code_of(_records()).values())]),
    "flatbuffer": (container, _files("exported.ff")),
    "pte": (container, _files("exported.pte", "companion.pte")),
    "program": (model_parsers.program, model_parsers.programs),
    "script": (model_parsers.script, model_parsers.scripts),
    "data": (data_parsers.typed, data_parsers.typed_seeds),
    "spec": (_spec, _files("samples.toml", "inputs.toml", "budgets.toml")),
    "gate": (_gate, lambda: [_GATES]),
    "table": (_table, lambda: _TABLES),
    "input": (_input, _inputs),
    "preprocessor": (_preprocessor, lambda: _PREPROCESSORS),
    "tokenizer": (_tokenizer, lambda: [joined(_tokenizer_files().values())]),
    "result": (_result, _results),
    "reply": (parse_reply, lambda: list(map(real_reply, REQUESTS))),
    "session": (functools.partial(replayed, "session"), lambda: [real_reply("session")]),
}
