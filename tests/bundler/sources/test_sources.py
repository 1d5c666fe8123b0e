"""Ordinary files give the right tensor, or a message that names the cause."""

import json

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from PIL import Image

import bundler
from tests.support.sources import PIXELS, write
from tests.support.values import facts

pytestmark = pytest.mark.usefixtures("inside")

TABLE = [[1.5, -2.25, 1234.5], [0.125, 40, 6.75]]


@pytest.mark.parametrize(
    ("text", "annotation", "expected"),
    [
        ("16000", "int", 16000),
        ("-1e-3", "float", -0.001),
        ("2", "float", 2.0),
        ("False", "bool", False),
        ("1", "bool", True),
        ("12,a=b", "str", "12,a=b"),
        ("none", "Optional[Tensor]", None),
        ("none", "Optional[str]", "none"),
        ("hello", "Union[int, str]", "hello"),
        ("[1, 2]", "List[int]", [1, 2]),
        ("[[1, 2]]", "Tensor", torch.tensor([[1, 2]])),
        ("[1,2],dtype=half,shape=1x-1", "Tensor", torch.tensor([[1, 2]]).half()),
        ("0.5", "Tensor", torch.tensor(0.5)),
        ("ones:2X3", "Tensor", torch.ones(2, 3)),
        (
            "zeros:1x2x2x2:uint8:channels_last",
            "Tensor",
            torch.zeros(1, 2, 2, 2).byte().to(memory_format=torch.channels_last),
        ),
        ("full:2,value=7,dtype=int64", "Tensor", torch.tensor([7, 7])),
        ("arange:1x3", "Tensor", torch.tensor([[0, 1, 2]])),
        ("arange:3,start=5,step=-2,dtype=int32", "Tensor", torch.tensor([5, 3, 1]).int()),
        ("arange:2,step=0.5", "Tensor", torch.tensor([0, 0.5])),
        ("randint:2,low=4,high=5,seed=1", "Tensor", torch.tensor([4, 4])),
        (
            '{"b": ["ones:1", 2], "a": [[3], 4]}',
            "Dict[str, Tuple[Tensor, int]]",
            {"b": (torch.ones(1), 2), "a": (torch.tensor([3]), 4)},
        ),
    ],
)
def test_typed_inputs(read, text, annotation, expected):
    assert facts(read(text, annotation)) == facts(expected)


@pytest.mark.parametrize(
    "array",
    [
        np.array(TABLE, "<f4"),
        np.array(TABLE, ">f4"),
        np.asfortranarray(TABLE, "f4"),
        np.array(TABLE),
    ],
    ids=["plain", "big-endian", "fortran", "float64"],
)
def test_numpy_files(read, array):
    with open("データ 1, b.TXT", "wb") as file:
        np.save(file, array)
    assert facts(read("データ 1, b.TXT")) == facts(torch.tensor(TABLE))


def test_float64_follows_the_model_unless_told(read):
    np.save("x.npy", np.array([0.1]))
    assert read("x.npy", floats="float16").dtype == torch.half
    assert "converted" in next(iter(read.context.notes))
    assert read("x.npy", floats="float64").item() == read("x.npy,dtype=float64").item() == 0.1


@pytest.mark.parametrize(
    "save",
    [
        lambda tensors, file: np.savez_compressed(
            file, **{k: v.numpy() for k, v in tensors.items()}
        ),
        lambda tensors, file: file.write(safetensors.torch.save(tensors)),
        torch.save,
        lambda tensors, file: file.write(
            json.dumps({k: v.tolist() for k, v in tensors.items()}).encode("utf-16")
        ),
    ],
    ids=["npz", "safetensors", "pt", "json"],
)
def test_files_of_several_tensors(read, save):
    tensors = {"ids": torch.tensor([[3, 4]]), "scores": torch.tensor([0.5])}
    with open("x.bin", "wb") as file:
        save(tensors, file)
    assert facts(read("x.bin,key=ids")) == facts(tensors["ids"])
    assert facts(read("x.bin", "Dict[str, Tensor]")) == facts(tensors)
    assert read("x.bin,key=ids", "List[int]") == [3, 4]
    with pytest.raises(bundler.Error, match="key=. Choose from: ids, scores"):  # noqa: RUF043
        read("x.bin")


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_objects_are_never_unpickled(read, tmp_path):
    torch.save(Trap(), "x.pt")
    np.save("x.npy", np.array([Trap()]))
    for name in ("x.pt", "x.npy"):
        with pytest.raises(bundler.Error, match="never unpickled"):
            read(name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "data",
    [
        "1.5,-2.25,1234.5\n0.125,40,6.75",
        "\ufeffa,b,c\r\n1.5, -2.25, 1234.5,\r\n\r\n0.125, 40, 6.75,\r\n,,\r\n",
        "sep=;\nRun of 3 May\n\na;b;c\n1,5;−2,25;1234,5\n0,125;40;6,75\n",
        "Größe\tb\tc\n1.5\t-2.25\t1234.5\n0.125\t40\t6.75\n".encode("utf-16"),
        'Größe,b,c\n"1,5","-2,25","1234,5"\n"0,125",40,"6,75"\n'.encode("cp1252"),
        "# from np.savetxt, 2 rows\n1.5e0  -2.25 1234.5\n 0.125 4E1  6.75\n",
        *(
            f"{title}\n1.5,-2.25,1234.5\n0.125,40,6.75"
            for title in ("BMI,a,b", "PK,a,b", "[m],[s],[k]")
        ),
        "width ,height , c\n1.5,-2.25,1234.5\n0.125,40,6.75",
    ],
)
def test_tables(read, data):
    assert facts(read(write("x.csv", data))) == facts(torch.tensor(TABLE))


@pytest.mark.parametrize(
    ("data", "words", "option", "expected"),
    [
        ("1,5\n2,5", "decimal comma, or two", "decimal=comma", [[1.5], [2.5]]),
        ("1,5\n2,5", "decimal comma, or two", "delimiter=comma", [[1, 5], [2, 5]]),
        ("1,5e1\n2,5e1", "decimal comma, or two", "decimal=comma", [[15], [25]]),
        ("1.250;7", "fraction or thousands", "decimal=point", [[1.25, 7]]),
        ("0,1,2\n5,6,7", "may be a header", "skip_rows=1", [[5, 6, 7]]),
        ("0,1,2\n5,6,7", "may be a header", "skip_rows=0", [[0, 1, 2], [5, 6, 7]]),
        (",a,b\n0,5,6\n1,7,8", "row numbers", "skip_rows=1,skip_columns=1", [[5, 6], [7, 8]]),
        ("cat,1,2\ndog,3,4", "Line 1 has 'cat'", "skip_columns=1", [[1, 2], [3, 4]]),
        ("#DIV/0!,1,2\n3,4,5", "Line 1 has '#DIV/0!'", "skip_rows=1", [[3, 4, 5]]),
        ("n/a\n3", "Line 1 has 'n/a'", "skip_rows=1", [[3]]),
        ("about 2\n3", "Line 1 has 'about 2'", "skip_rows=1", [[3]]),
        ("a,b,c\n1,2,\n3,4,", "Line 2 has an empty cell", "skip_rows=1", [[1, 2], [3, 4]]),
        ("1,2\n3,4,5", "Line 2 has 3 values", "skip_rows=1", [[3, 4, 5]]),
    ],
)
def test_a_doubtful_table_is_refused_until_an_option_settles_it(
    read, data, words, option, expected
):
    with pytest.raises(bundler.Error, match=words):
        read(write("x.csv", data))
    assert read(f"x.csv,{option}").tolist() == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("catt.png", "no file .*catt.png. Did you mean 'cat.png'"),
        ("cat.png,resiz=4", "'resiz' is not a key for an image. Did you mean 'resize'"),
        ("cat.png,normalize=imagnet", "Did you mean 'imagenet'"),
        ("cat.png,crop=9", "Add resize=9"),
        ("cat.png,crop=2,crop=3", "set twice"),
        ("cat.png,mean=124", "normalize=none"),
        ("cat.png,shape=5x-1", "cannot become"),
        ("cut.png", "cannot be decoded"),
        ("cut.wav", "shorter than its header"),
        ("cut.npy", "damaged or cut short"),
        ("randnn:1x3", "Did you mean 'randn'"),
        ("randn:1by3", "as in 1x3x224x224"),
        ("randint:3", "high"),
        ("[1.5],dtype=int64", "1.5 does not fit int64"),
        ("[16777217],dtype=float32", "16777217 does not fit float32"),
        ("full:3,value=1.5,dtype=int32", "1.5 does not fit int32"),
        ("~nobody-here/a.npy", "no file"),
        ("x.wav,rate=99999999999999999999", "rate cannot be"),
        ("x.wav,length=0s", "holds no sample"),
        ("[1e39]", "does not fit float32"),
        ("[1, 500.0],dtype=float8_e4m3fn", "500.0 does not fit float8_e4m3fn"),
        ("[-Infinity],dtype=float8_e4m3fn", "-inf does not fit float8_e4m3fn"),
        ("[[1], [2, 3]]", "differ in length"),
        ('[1, "2"]', r"'2' at \[1\]"),
        ("[1,]", "not valid JSON"),
        ({"fiel": "cat.png"}, "Did you mean 'file'"),
    ],
)
def test_mistakes_name_their_cause(read, text, words, tmp_path):
    Image.fromarray(PIXELS).save("cat.png")
    soundfile.write("x.wav", np.zeros(999), 8000)
    np.save("x.npy", PIXELS)
    for whole in ("cat.png", "x.wav", "x.npy"):
        write(f"cut{whole[-4:]}", (tmp_path / whole).read_bytes()[:-60])
    with pytest.raises(bundler.Error, match=words):
        read(text)
