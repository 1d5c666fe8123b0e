"""A file is read as what it is, whatever its first bytes or its name resemble."""

import sys

import numpy as np
import pytest
import scipy.io
import soundfile
import torch
from PIL import Image

import bundler
from tests.support.commands import run
from tests.support.models import Identity, script
from tests.support.sources import PIXELS, heic, m4a, write
from tests.support.values import facts

pytestmark = pytest.mark.usefixtures("inside")

TONE = np.sin(np.arange(16_000, dtype=np.float32) / 10) / 2


@pytest.mark.parametrize(
    ("name", "darkest", "brightest"), [("x.ppm", 60, 250), ("x.dat", 60, 250), ("x.ppm", 48, 57)]
)
def test_a_picture_without_dark_pixels_is_no_table(read, name, darkest, brightest):
    pixels = darkest + PIXELS % (brightest - darkest)
    Image.fromarray(pixels).save(name, "PPM")
    assert read(f"{name},layout=hwc,dtype=uint8").tolist() == pixels.tolist()


def test_text_that_is_also_a_picture_follows_its_suffix(read):
    both = "P2\n1\n2\n255\n7\n9\n"
    assert read(write("x.csv", both)).tolist() == [[1], [2], [255], [7], [9]]
    assert read(write("x.pgm", both) + ",channels=grey,dtype=uint8").tolist() == [[[[7], [9]]]]


@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("BMI,Größe", "cp1252"),
        ("€,É1", "cp1252"),
        ("列1,列2", "shift_jis"),
        ("ID3,fLaC", "utf-8"),
        ("OggS,é", "cp1252"),
        ("GIF89a,b", "utf-8"),
        ("a,b", "utf-16"),
        ("a,b", "utf-16-be"),
        ("a,b", "utf-32"),
    ],
)
def test_a_table_whose_title_starts_like_a_signature(read, title, encoding):
    assert read(write("x.csv", f"{title}\n1.5,2\n".encode(encoding))).tolist() == [[1.5, 2]]


@pytest.mark.parametrize("content", ["1.5,2", "[1.5, 2]"])
def test_a_pasted_code_fence_is_named(read, content):
    with pytest.raises(bundler.Error, match="code fence"):
        read(write("x.txt", f"```\n{content}\n```\n"))


def test_a_legacy_no_break_space_is_a_space(read):
    assert read(write("x.csv", b"1.5\xa0,\xa02\n")).tolist() == [[1.5, 2]]


@pytest.mark.parametrize("kind", ["MP3", "OGG", "CAF", "AU", "W64", "RF64"])
def test_any_sound_that_the_library_knows(read, kind):
    soundfile.write("x.dat", TONE, 16_000, format=kind)
    assert np.abs(read("x.dat")[0].numpy() - TONE)[999:-999].max() < 0.05


def test_a_matlab_file_is_no_sound(read):
    scipy.io.savemat("x.mat", {"rate": 8000.0, "x": np.ones((2, 3))}, format="4")
    with pytest.raises(bundler.Error, match="format is unknown"):
        read("x.mat")


def test_a_heic_photo_is_turned_upright_once(read):
    picture = np.zeros((64, 96, 3), np.uint8)
    picture[:32, :48, 0] = 255
    found = read(write("IMG_1.HEIC", heic(np.rot90(picture), orientation=6)) + ",layout=hwc")
    assert np.abs(found.numpy() - picture / 255).mean() < 0.01


@pytest.mark.parametrize(("codec", "tolerance"), [("aac", 0.02), ("alac", 2**-14)])
def test_an_m4a_recording_starts_and_ends_on_time(read, codec, tolerance):
    found = read(write("Memo.m4a", m4a(np.stack([TONE, -TONE]), codec)) + ",channels=2").numpy()
    assert found.shape == (2, 16_000)
    assert np.abs(found - [TONE, -TONE]).mean() < tolerance
    assert read.context.rate == 16_000


@pytest.mark.parametrize("streamable", [False, True])
def test_a_cut_recording_is_refused(read, streamable):
    whole = m4a(TONE[None], streamable=streamable)
    with pytest.raises(bundler.Error, match=r"cannot be decoded|shorter than its header"):
        read(write("x.m4a", whole[: len(whole) // 2]))


def test_a_cut_photo_is_refused(read):
    with pytest.raises(bundler.Error, match="cannot be decoded"):
        read(write("x.heic", heic(PIXELS)[:-99]))


def test_a_missing_extra_is_named(read, monkeypatch):
    write("x.m4a", m4a(TONE[None]))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(bundler.Error, match=r"pip install '.\[m4a\]'"):
        read("x.m4a")


@pytest.mark.parametrize(
    "start",
    [
        b"\0\0\0\0",
        b"\x80\x02\x80\x80",
        b"\xff\xfb\x90\x00",
        b"BM12",
        b"(\0\0\0",
        b"\xff\xfea\0",
        b"xyz ",
    ],
)
@pytest.mark.parametrize("shape", ["2x512", "2x-1"])
def test_raw_values_may_start_like_any_format(read, start, shape):
    data = start * 256
    found = read(write("x.raw", data) + f",dtype=uint8,shape={shape}")
    assert found.tolist() == [list(data[:512])] * 2


def test_a_bin_file_that_says_what_it_is_is_not_raw(read):
    with open("x.bin", "wb") as file:
        np.save(file, np.ones(64, np.float16))  # as many bytes as 64 float32
    assert read("x.bin,dtype=float32,shape=64").tolist() == [1] * 64
    assert read(write("y.bin", "1 2 3") + ",dtype=int8,shape=-1").tolist() == [1, 2, 3]
    assert read("y.bin,dtype=int8,shape=5").tolist() == list(b"1 2 3")
    soundfile.write("z.raw", [0.5, 0], 8000, format="WAV")
    assert read("z.raw,dtype=int16,shape=-1").tolist() == [2**14, 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_extract_writes_raw_files_that_add_reads(read, dtype):
    tensor = torch.arange(6).reshape(3, 2).to(getattr(torch, dtype)).T
    bundler.save(bundler.bundle(script(Identity()), [(tensor,)], expect=None), "x.ptl")
    name = run("extract", "x.ptl", "--format", "raw", "-o", "out").stdout.splitlines()[0]
    with open(name, "rb") as file:
        assert list(file.read()) == tensor.contiguous().view(torch.uint8).flatten().tolist()
    assert facts(read(f"{name},dtype={dtype},shape=2x3")) == facts(tensor.contiguous())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "set dtype= and shape="),
        (",dtype=float32", "set dtype= and shape="),
        (",dtype=float32,shape=2x3", r"12 bytes, but float32 of shape \[2, 3\] takes 24"),
        (",dtype=int64,shape=-1", "no whole number of int64"),
        (",dtype=int16,shape=4x-1", "cannot become"),
        (",dtype=bool,shape=12", "not bool"),
        (",dtype=qint8,shape=12", "dtype=int8"),
    ],
)
def test_a_raw_file_that_does_not_fit_is_refused(read, options, words):
    np.array([0, 1.5, 7], np.float32).tofile("x.bin")
    with pytest.raises(bundler.Error, match=words):
        read(f"x.bin{options}")


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("x.raw", np.arange(4, dtype="f4").tobytes(), "dtype= and shape= together"),
        ("tokenizer.json", '{"version": "1.0", "model": {}}', ",text="),
        ("x.csv", "0,5;4.000\n1,5;2", "same decimal mark, and without thousands"),
        ("x.csv", '"1,250.75",2.5\n3,4', "without thousands separators"),
    ],
)
def test_a_refusal_names_the_next_step(read, name, data, words):
    with pytest.raises(bundler.Error, match=words):
        read(write(name, data))
