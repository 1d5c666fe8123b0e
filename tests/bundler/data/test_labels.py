"""Label and class files give the same classes however they were saved, or a clear error."""

import json
from pathlib import Path

import pytest

from bundler.data.classes import Classes, read_classes
from bundler.data.labels import labels_in_order, labels_of_files
from inflaters.errors import Error

NAMES = ["tench", "tiger cat", "café"]
CLASS_FILES = {
    "plain": "tench\ntiger cat\ncafé",
    "windows": "\ufefftench\r\ntiger cat \r\n\r\ncafé\r\n",
    "quoted cells": '"tench",\n"tiger cat",\n"café",\n',
    "synsets": "n01440764 tench, Tinca tinca\nn02123159 tiger cat\nn00000001 café\n",
    "numbered": "0 tench\n1 tiger cat\n2 café\n",
    "numbered from 1": "1. tench\n2. tiger cat\n3. café\n",
    "a table out of order": "id;name\n2;café\n0;tench\n1;tiger cat\n",
    "numbers last": "name,id\ntench,0\ncafé,2\ntiger cat,1\n",
    "more columns": 'index,mid,display_name\n0,/m/a,tench\n1,/m/b,"tiger cat, tabby"\n2,/m/c,café',
    "quoted columns": '# By us\n"Name";"mid";"id"\n"café";"c";"3"\n"tench";"a";"1"\ntiger cat;b;2',
    "pandas": ",count,id,label\n0,7,2,café\n1,7,0,tench\n2,9,1,tiger cat\n",
    "synonyms below a header": "id,name\n0,tench, Tinca tinca\n1,tiger cat\n2,café\n",
    "a dict": "{0: 'tench, Tinca tinca',\n 1: 'tiger cat',\n 2: 'café'}",
    "a list": json.dumps(NAMES),
    "a config": json.dumps({"size": 3, "id2label": {"2": "café", "0": "tench", "1": "tiger cat"}}),
    "by name": json.dumps({"café": 2, "tench": 0, "tiger cat": 1}),
    "an index": json.dumps({str(i): [f"n0000000{i}", x] for i, x in enumerate(NAMES)}),
}


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    return tmp_path / "file"


@pytest.mark.parametrize("form", CLASS_FILES)
def test_classes_are_read_in_each_usual_form(form, tmp_path):
    classes = read_classes(written(tmp_path, CLASS_FILES[form]))
    assert classes.names == NAMES
    assert [classes.number(x) for x in ("Tiger_Cat", "cafe\u0301", "0", "2.0", 1)] == [
        1,
        2,
        0,
        2,
        1,
    ]


def test_a_quoted_name_may_span_lines(tmp_path):
    classes = read_classes(written(tmp_path, 'id,name\n0,"sea\nlion"\n1,dog\n'))
    assert [classes.number(name) for name in ("sea lion", "dog")] == [0, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,name\n0,\n1,\n", "Line 2 has no class name"),
        ("id,english,french\n0,cat,chat\n1,dog,chien\n", "the title name"),
        ("row,id,name\n0,1,cat\n1,0,dog\n", "Keep one column of class numbers"),
    ],
)
def test_a_table_of_classes_that_leaves_doubt_is_refused(text, words, tmp_path):
    with pytest.raises(Error, match=words):
        read_classes(written(tmp_path, text))


@pytest.mark.parametrize(
    ("names", "label", "words"),
    [
        (["crane", "crane"], "crane", "matches the classes 0 and 1"),
        (["cat", "dog"], "dgo", "Did you mean 'dog'"),
        (["cat", "dog"], 2, "Number the labels from 0"),
        (["1", "2"], "0", "is not a class"),
        ([], "cat", "put classes ="),
    ],
)
def test_a_label_is_never_guessed(names, label, words):
    with pytest.raises(Error, match=words):
        Classes(names, "classes.txt").number(label)


FILES = [Path("val/x/0.png"), Path("val/x/1.png"), Path("val/y/a b.png")]
LABEL_FILES = {
    "no header": "0.png,1\n1.png,0\na b.png,2\n",
    "a header, out of order": "file,label\na b.png,2\n1.png,0\n0.png,1\n",
    "stems": "id,label\n0,1\n1,0\na b,2\n",
    "label first": "label;file\n1;val/x/0.png\n0;x/1.png\n2;./y/a b.png\n",
    "windows": "Labels\r\n\r\nfile\tclass\r\nx\\0.png\t1\r\nx\\1.png\t0\r\ny\\a b.png\t2\r\n\t\r\n",
    "spaces": '0.png 1\n1.png  0\n"a b.png" 2\n',
    "pandas": ",file,width,Label\n0,0.png,8,1\n1,1.png,8,0\n2,a b.png,8,2\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("form", LABEL_FILES)
def test_each_file_gets_the_label_of_its_row(form, encoding, tmp_path):
    labels, notes = labels_of_files(written(tmp_path, LABEL_FILES[form], encoding), FILES)
    assert ([label.text for label in labels], notes) == (["1", "0", "2"], [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0.png,1\n1.png,0\n", r"no row for val.y.a b\.png"),
        ("0.png,1\n1.png,\na b.png,2\n", "Line 2 has no label"),
        ("0.png,1\n1.png,0\na b.png,2\n0.png,2\n", "Line 4 gives 0.png a second label"),
        ("0.png,1,8\n1.png,0,8\na b.png,2,8\n", "which of its cells is the label"),
        ("file,label,fold\n0.png,,1\n1.png,,0\na b.png,,2\n", "Line 2 has no label"),
        ("1\n0\n2\n", "Write a file and its label"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(text, words, tmp_path):
    with pytest.raises(Error, match=words):
        labels_of_files(written(tmp_path, text), FILES)


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(Error, match="Write it with its folder"):
        labels_of_files(written(tmp_path, "0.png,1\n"), [Path("a/0.png"), Path("b/0.png")])


def test_rows_for_other_files_are_noted(tmp_path):
    _, notes = labels_of_files(written(tmp_path, "0.png,1\n9.png,0\n"), FILES[:1])
    assert "1 row for files that are not in the data set, such as line 2 (9.png)" in notes[0]


def test_the_rows_of_an_array_take_their_labels_in_order(tmp_path):
    for text in (
        "3\n1\n2\n",
        "Title\ndigit,\n3,\n1,\n2,\n",
        "3.00e+00\n1.0\n2E0",
        "id,label\n0,3\n1,1\n2,2\n",
    ):
        labels = labels_in_order(written(tmp_path, text), 3, Classes().has)
        assert [Classes().number(x.text) for x in labels] == [3, 1, 2]
    for text in ("3\n1\n", "0\n3\n1\n2\n"):
        with pytest.raises(Error, match="but the input has 3"):
            labels_in_order(written(tmp_path, text), 3, Classes().has)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,label\n0,\n1,\n2,\n", "Line 2 has no label"),
        ("label\nn/a\n1\n2\n", "2 rows of labels, on lines 3 to 4"),
    ],
)
def test_rows_without_a_label_are_pointed_out(text, words, tmp_path):
    with pytest.raises(Error, match=words):
        labels_in_order(written(tmp_path, text), 3, Classes().has)
