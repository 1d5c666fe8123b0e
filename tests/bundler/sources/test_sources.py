"""Ordinary files give the right tensor, or a message that names the cause."""

import json

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import bundler
from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from bundler.sources.spec import read_spec
from tests.support.models import defined
from tests.support.values import facts

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
CHW = torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255
TABLE = [[1.5, -2.25, 1234.5], [0.125, 40, 6.75]]


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    """What an --input means for an argument of some type, once it is bundled."""

    def read(given, annotation="Tensor", floats="float32"):
        model = defined(f"def forward(self, x: {annotation}):\n  return 0\n")
        read.context = Context(floats)
        value = Reader(tmp_path, read.context).argument(
            given, model.forward.schema.arguments[1].type, "x"
        )
        return bundler.bundle(model, [(value,)], expect=None).get_all_bundled_inputs()[0][0]

    return read


def write(name, data):
    with open(name, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return name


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


def test_a_picture_is_turned_as_its_exif_says(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held upright
    Image.fromarray(np.rot90(PIXELS)).save("cat.JPG", "PNG", exif=exif)
    assert torch.equal(read("cat.JPG"), CHW)


def test_pictures_in_every_mode(read):
    grey = PIXELS[..., 0]
    paletted = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    paletted.putpalette(PIXELS.tobytes())
    cmyk = Image.frombytes("CMYK", (8, 6), np.dstack([255 - PIXELS, 0 * grey]).tobytes())
    for picture, name, expected in [
        (paletted, "p.png", CHW),
        (cmyk, "c.tiff", CHW),
        (Image.fromarray(np.dstack([PIXELS, grey])), "a.png", CHW),
        (Image.fromarray(grey), "g.png", CHW[:, [0, 0, 0]]),
        (
            Image.fromarray(grey.astype(np.uint16) * 256 + 7),
            "16.png",
            (CHW[:, [0, 0, 0]] * 255 * 256 + 7) / 65535,
        ),
    ]:
        picture.save(name)
        torch.testing.assert_close(read(name), expected, atol=2e-7, rtol=0)


def test_preparing_a_picture(read):
    Image.fromarray(PIXELS).save("x.png")
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    expected = (CHW[..., 1:5, 2:6] - mean[:, None, None]) / std[:, None, None]
    assert torch.equal(read("x.png,crop=4,normalize=imagenet"), expected)
    assert torch.equal(read("x.png,crop=4,mean=0.485,0.456,0.406,std=0.229,0.224,0.225"), expected)
    assert read("x.png,layout=hwc,dtype=uint8,channels=bgr").tolist() == PIXELS[..., ::-1].tolist()
    assert read("x.png,resize=12,channels=grey").shape == (1, 1, 12, 16)
    assert read("x.png,resize=5x7,memory_format=channels_last").stride() == (105, 1, 21, 3)
    exact, lossy = read("x.png,resize=99"), read("x.png,resize=99,psnr=30")
    assert 0 < (exact - lossy).square().mean() <= 10**-3


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("WAV", "PCM_U8"), ("WAV", "PCM_16"), ("WAV", "PCM_24"), ("WAV", "FLOAT"), ("FLAC", "PCM_16")],
)
def test_sound_in_every_depth(read, kind, subtype):
    left, right = [0.5, -0.25, 0.0], [0.25, 0.25, -1.0]
    soundfile.write("x.dat", np.array([left, right]).T, 8000, subtype, format=kind)
    assert read("x.dat,channels=2").tolist() == [left, right]
    assert read("x.dat,start=1,length=0.5ms").tolist() == [[0, -0.5, 0, 0]]


def test_sound_is_resampled(read):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate) / 2

    soundfile.write("x.wav", tone(44_100), 44_100)
    assert np.abs(read("x.wav,rate=16000")[0].numpy() - tone(16_000))[99:-99].max() < 1e-3


def test_a_sentence_goes_through_its_tokenizer(read):
    vocabulary = {"?": 0, "[PAD]": 1, "a": 2, ",": 3, "b": 4, "=": 5}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    assert read("tokenizer.json,text=a, b=a,length=6").tolist() == [[2, 3, 4, 5, 2, 1]]
    assert read("tokenizer.json,text=a,length=2,key=attention_mask").tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("catt.png", "no file .*catt.png. Did you mean 'cat.png'"),
        ("cat.png,resiz=4", "'resiz' is not a key for a picture. Did you mean 'resize'"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_specs_as_editors_save_them(encoding, tmp_path):
    text = 'rtol = 0.5\r\n\r\n[[sample]]\r\nname = "猫"\r\n[[sample]]\r\nrtol = 0\r\n'
    entries = read_spec(tmp_path / write("s.toml", text.encode(encoding)))
    assert [(entry.name, entry.rtol) for entry in entries] == [("猫", 0.5), (None, 0)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[samples]]", "Did you mean 'sample'"),
        ("[[sample]]\n[[sample]]\ninput = []", "sample 2: 'input' .* Did you mean 'inputs'"),
        ("[[sample]]\nrtol = -1", "rtol cannot be -1"),
        ("[[sample]]\nexpect = 'ful'", "Did you mean 'full'"),
        ("[[sample]]\nname = “cat”", "line 2.*straight quotes"),
        ("version = 2", "Upgrade"),
        ("", "no samples"),
    ],
)
def test_bad_specs(text, words, tmp_path):
    with pytest.raises(bundler.Error, match=words):
        read_spec(tmp_path / write("s.toml", text))


def nested(depth, opening="[", closing="]"):
    return opening * depth + "1" + closing * depth


def saved_loop():
    loop = {}
    loop["self"] = loop
    torch.save(loop, "x.pt")
    return "x.pt"


def saved_axes(count):
    np.save("x.npy", np.ones((1,) * count, np.float32))
    return "x.npy"


@pytest.mark.parametrize(
    "make",
    [
        lambda: write("x.json", nested(33)),
        lambda: write("x.json", nested(100)),
        lambda: write("x.json", nested(900, '{"a":', "}")),
        lambda: write("x.json", nested(5000, '{"a":', "}")),
        lambda: f"{nested(100)},dtype=float32",
        lambda: "[1],shape=" + "x".join("1" * 40),
        lambda: "[1],shape=" + "x".join("1" * 100),
        lambda: "ones:" + "x".join("1" * 100),
        lambda: saved_axes(40),
        saved_loop,
    ],
)
def test_too_many_levels_or_axes_are_refused(read, make):
    with pytest.raises(bundler.Error, match=r"nested too deeply|32 axes"):
        read(make())


def test_the_most_axes_can_be_typed(read):
    assert read(nested(32)).shape == (1,) * 32


def test_a_spec_cannot_nest_without_end_through_dotted_keys(tmp_path):
    write("spec.toml", f"[[sample]]\ninputs.{'a.' * 2000}b = 1")
    with pytest.raises(bundler.Error, match=r"spec\.toml: It is nested too deeply"):
        read_spec(tmp_path / "spec.toml")
