"""Specs and Python's loaders give the same examples, and nothing is left out in silence."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import bundler
from bundler.data.reading import read_data
from inflaters.errors import Error
from inflaters.tensors import capture
from mobile_runtime.formats import open_model
from tests.support.models import Identity, script

pytestmark = pytest.mark.usefixtures("inside")
FILES = {"val/cat/a.png": 10, "val/cat/b.png": 20, "val/dog/c.png": 30}
INPUTS = 'inputs = ["val/*/*.png,channels=gray,dtype=uint8"]'
X, Y = torch.arange(5.0)[:, None] * torch.ones(3), torch.tensor([1, 0, 2, 1, 0])


@pytest.fixture(autouse=True)
def files(inside):
    bundler.save(script(Identity()), "model.ptl")
    for name, value in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), value).save(name)
    Path("classes.txt").write_text("dog\nfox\ncat\n")
    Path("labels.csv").write_text("file,label\nc.png,fox\na.png,0\nb.png,cat\n")


def read(data, classes=None):
    """Return each example's shape, first value and labels, and the data set."""
    if isinstance(data, str):
        Path("data.toml").write_text(data)
        data = "data.toml"
    with open_model("model.ptl") as model:
        found, _ = read_data(data, [model], None, (), classes)
        given = [(x.arguments, x.labels) for x in found.items]
    arrays = [capture(x["x"] if isinstance(x, dict) else x[0]).array for x, _ in given]
    return [
        (x.shape, x.flat[0], labels) for x, (_, labels) in zip(arrays, given, strict=True)
    ], found


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ("label = 1", [1, 1, 1]),
        ('label = "cat"', [2, 2, 2]),
        ('label = "{folder}"', [2, 2, 0]),
        ('labels = "labels.csv"', [0, 2, 1]),
    ],
)
def test_each_way_to_give_labels(keys, labels):
    examples, data = read(f'classes = "classes.txt"\n[[sample]]\n{INPUTS}\n{keys}')
    assert examples == [
        ((1, 1, 2, 2), x, (y,)) for x, y in zip(FILES.values(), labels, strict=True)
    ]
    assert (data.count, data.classes, data.notes) == (3, ["dog", "fox", "cat"], [])


def test_folders_without_classes_are_numbered_in_order_and_the_user_is_told():
    examples, data = read(f'[[sample]]\n{INPUTS}\nlabel = "{{folder}}"')
    assert [labels for _, _, labels in examples] == [(0,), (0,), (1,)]
    assert "from cat as class 0" in data.notes[0]


def test_a_single_file_has_a_folder_too():
    spec = '[[sample]]\ninputs = ["val/dog/c.png,resize=2"]\nlabel = "{folder}"'
    assert read(spec, ["cat", "dog"])[0][0][2] == (1,)


def test_a_template_gives_other_noise_for_each_sample():
    examples, _ = read('[[sample]]\ninputs = ["randn:1x4"]\n' * 2)
    assert examples[0][1] != examples[1][1]


def test_a_folder_that_cannot_be_listed_is_named(monkeypatch):
    monkeypatch.setattr("os.access", lambda path, _: Path(path).name != "dog")  # root may read all
    with pytest.raises(Error, match="dog cannot be read"):
        read(f"[[sample]]\n{INPUTS}")


def damaged(path):
    Path(path).write_bytes(Path("val/cat/a.png").read_bytes()[:40])


@pytest.mark.parametrize("name", ["val/cat/0.png", "val/dog/z.png"])
@pytest.mark.parametrize(
    "make", [damaged, lambda x: Path(x).touch(), lambda x: Path(x).symlink_to("gone")]
)
def test_a_file_that_cannot_be_read_is_named(name, make):
    make(name)
    with pytest.raises(Error, match=name.replace("/", ".")):
        read(f"[[sample]]\n{INPUTS}")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (f'[[sample]]\n{INPUTS}\nlabel = "cat"', "put classes ="),
        (f"[[sample]]\n{INPUTS}\nlabel = 1\n[[sample]]\n{INPUTS}", "only some samples have labels"),
        (f'[[sample]]\n{INPUTS}\nlabel = 1\nlabels = "labels.csv"', "not both"),
        (f"[[sample]]\n{INPUTS}\nlabel = [1, 2, 3]", "use labels ="),
        (f'classes = "none.txt"\n[[sample]]\n{INPUTS}', r"none\.txt"),
        ("[[scenario]]\nprompt = [1]", "no scenarios"),
        ('[[sample]]\ninputs = ["val/*/*.png,like=true"]', "puts noise in a file's place"),
        ('[[text]]\nfile = "a.txt"', "needs both file"),
    ],
)
def test_mistakes_in_a_spec_are_explained(spec, words):
    with pytest.raises(Error, match=words):
        read(spec)


def arrays():
    np.save("x.npy", X.numpy())
    Path("y.csv").write_text("\n".join(map(str, Y.tolist())))
    return '[[sample]]\ninputs = ["x.npy"]\nlabels = "y.csv"'


LOADERS = {
    "a DataLoader": lambda: DataLoader(TensorDataset(X, Y), 2),
    "a Dataset": lambda: TensorDataset(X, Y),
    "one batch of arrays": lambda: [(X.numpy(), Y.numpy())],
    "a generator": lambda: ((x, int(y)) for x, y in zip(X, Y, strict=True)),
    "dicts": lambda: [{"x": X, "id": Y + 9, "labels": Y}],
    "names": lambda: [(X, ["abc"[y] for y in Y])],
    "arrays in a spec": arrays,
}


@pytest.mark.parametrize("form", LOADERS)
def test_batches_become_single_examples(form):
    examples, _ = read(LOADERS[form](), ["a", "b", "c"])
    assert examples == [((1, 3), at, (int(y),)) for at, y in enumerate(Y)]


@pytest.mark.parametrize(
    ("data", "words"),
    [(X, "For one batch, write"), ([], "no examples"), ([(X, Y[:2])], "and 2 labels")],
)
def test_what_is_no_data_set_is_refused(data, words):
    with pytest.raises(Error, match=words):
        read(data)
