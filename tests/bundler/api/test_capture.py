"""`capture` turns a loader into a few varied samples, the same ones each time."""

import itertools
import random
import weakref
from collections import UserDict

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler, TensorDataset

import bundler
from tests.support.models import defined

PICTURES = torch.rand(40, 3, 24, 24, generator=torch.Generator().manual_seed(0))
PICTURES[7, 0, 0, 0], PICTURES[21, 0, 0, 0], PICTURES[33] = 9, -9, 0.5
LABELLED = TensorDataset(PICTURES, torch.arange(40))


def bundled(samples, parameters="x: Tensor"):
    model = defined(f"def forward(self, {parameters}):\n  return 0\n")
    return bundler.bundle(model, samples, expect=None).get_all_bundled_inputs()


def rows(samples):
    """Which of PICTURES each sample is."""
    return [
        next(i for i in range(40) if PICTURES[i : i + 1].equal(x.args[0].value)) for x in samples
    ]


def test_samples_are_single_examples_that_bundle_whatever_their_size():
    samples = bundler.capture(DataLoader(LABELLED, 16), count=2)
    assert [sample.note for sample in samples] == ["highest value", "lowest value"]
    (first,), (second,) = bundled(samples)
    assert first.equal(PICTURES[7:8])
    assert second.equal(PICTURES[21:22])


def test_the_same_examples_are_picked_in_any_order_and_form():
    expected = rows(bundler.capture(DataLoader(LABELLED, 16)))
    assert len(set(expected)) == 8
    assert {7, 21, 33} <= set(expected)
    for loader in (
        DataLoader(LABELLED, 7, shuffle=True, drop_last=True, generator=torch.Generator()),
        list(DataLoader(LABELLED, 5, shuffle=True)),
        LABELLED,
        [(picture, 3) for picture in PICTURES],
        [PICTURES.flip(0), PICTURES],
        [{"image": PICTURES, "label": torch.arange(40), "path": ["a.png"] * 40}],
    ):
        assert rows(bundler.capture(loader)) == expected


def test_a_sampler_keeps_other_examples_out():
    loader = DataLoader(LABELLED, 2, sampler=SubsetRandomSampler([30, 2, 11]))
    assert sorted(rows(bundler.capture(loader))) == [2, 11, 30]


class Augmented(Dataset):
    fetched = 0

    def __len__(self):
        return 10**12

    def __getitem__(self, index):
        self.fetched += 1
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())]), 0


def test_a_huge_random_data_set_is_sampled_evenly_and_repeatably():
    def picked():
        data = Augmented()
        samples = bundler.capture(DataLoader(data, 64, shuffle=True), 3)
        assert data.fetched == 1024
        return [sample.args[0].value.tolist() for sample in samples]

    first = picked()
    assert first[0][0][0] > 0.99e12
    random.seed(5), np.random.seed(5), torch.manual_seed(5)
    draws = random.random(), np.random.rand(), torch.rand(())
    random.seed(5), np.random.seed(5), torch.manual_seed(5)
    assert picked() == first
    assert (random.random(), np.random.rand(), torch.rand(())) == draws


def test_an_endless_loader_ends_and_its_batches_are_let_go():
    alive = weakref.WeakValueDictionary()

    def endless():
        for number in itertools.count():
            assert len(alive) <= 2
            alive[number] = batch = np.full((8, 2), number)
            yield batch

    samples = bundler.capture(endless(), 2)
    assert [sample.args[0].value.tolist() for sample in samples] == [[[127, 127]], [[0, 0]]]


def test_a_reused_buffer_is_copied():
    buffer = torch.zeros(1, 2)
    samples = bundler.capture(buffer.fill_(number) for number in (1, 3, 2))
    assert [x[0, 0] for (x,) in bundled(samples)] == [3, 1, 2]


def test_dict_batches_give_keywords_and_the_extremes_of_shape():
    batches = [
        UserDict(mask=torch.ones(2, n), labels=torch.ones(2), ids=torch.full((2, n), 7))
        for n in (5, 9, 2, 6)
    ]
    for samples in (
        bundler.capture(batches, 2),
        bundler.capture(batches, 2, inputs=["ids", "mask"]),
        bundler.capture([(batch, torch.ones(2)) for batch in batches], 2),
    ):
        found = bundled(samples, "ids: Tensor, mask: Tensor")
        assert [(ids.tolist(), mask.tolist()) for ids, mask in found] == [
            ([[7] * n], [[1] * n]) for n in (9, 2)
        ]


def test_only_the_last_item_is_a_label_unless_told():
    batch = (torch.ones(1, 2), torch.ones(1, 3), torch.ones(1))
    lengths = [len(bundler.capture([batch], inputs=n)[0].args) for n in (None, 1, 3)]
    assert lengths == [2, 1, 3]


def test_batches_for_detection_give_lists_of_one_picture():
    pictures = (torch.ones(3, 4, 9), torch.ones(3, 6, 2), torch.ones(3, 5, 5))
    samples = bundler.capture([(pictures, ({"boxes": torch.ones(1, 4)},) * 3)], 2)
    found = bundled(samples, "x: List[Tensor]")
    assert [[picture.shape for picture in x] for (x,) in found] == [[(3, 4, 9)], [(3, 6, 2)]]


@pytest.mark.parametrize(
    ("loader", "options", "words"),
    [
        ([], {}, "no examples"),
        (itertools.repeat(torch.ones(0, 2)), {}, "no examples"),
        (PICTURES, {}, r"capture\(\[batch\]\)"),
        (3, {}, "needs a DataLoader"),
        ([PICTURES], {"count": 0}, "from 1 up"),
        ([("text", 1)], {}, "no tensor"),
        ([(torch.ones(2), torch.ones(3), torch.ones(2))], {}, "share no first axis"),
        ([(PICTURES,)], {"inputs": 2}, "from 1 to"),
        ([{"ids": PICTURES}], {"inputs": ["idz"]}, "Did you mean 'ids'"),
        ([{"ids": PICTURES}], {"inputs": "ids"}, "list of keys"),
    ],
)
def test_mistakes_name_their_cause(loader, options, words):
    with pytest.raises(bundler.Error, match=words):
        bundler.capture(loader, **options)
