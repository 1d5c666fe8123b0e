"""Whatever goes in comes out, bit for bit, from NumPy, TorchScript and lite."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bundler
from inflaters.dtypes import BY_NAME
from tests.support.exactness import check_everywhere
from tests.support.models import Anything, Identity, script
from tests.support.saving import lite, regenerate

DTYPES = [getattr(torch, name) for name, dtype in BY_NAME.items() if not dtype.quantized]
ANYTHING, IDENTITY = script(Anything()), script(Identity())


@st.composite
def tensors(draw):
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 8, 0]), max_size=4))
    if draw(st.booleans()):
        strides = draw(st.lists(st.integers(0, 40), min_size=len(shape), max_size=len(shape)))
    else:
        order = draw(st.permutations(range(len(shape))))
        strides = torch.empty_permuted(shape, order).stride()
    offset = draw(st.integers(0, 3))
    count = offset + 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    generator = np.random.default_rng(draw(st.integers(0, 99)))
    top = 2 if dtype == torch.bool else 256
    distinct = generator.integers(0, top, (draw(st.sampled_from([1, 3, count])), dtype.itemsize))
    raw = distinct[generator.integers(0, len(distinct), count)].astype(np.uint8).reshape(-1)
    return torch.from_numpy(raw).view(dtype).as_strided(shape, strides, offset)


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text()
nestings = st.recursive(
    tensors() | scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, min_size=1, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=80)
@given(st.lists(tensors(), min_size=1, max_size=6))
def test_any_tensor_in_any_layout_survives(values):
    check_everywhere(IDENTITY, values)


@pytest.mark.slow
@settings(max_examples=80)
@given(st.lists(nestings, min_size=1, max_size=3))
def test_any_nesting_survives(values):
    check_everywhere(ANYTHING, values)


def test_special_floats_keep_their_bits():
    odd = torch.tensor([0x7FC00001, 0x7F800001, -(2**31), 1], dtype=torch.int32).view(torch.float32)
    zeros = torch.zeros(5000)
    zeros[77] = -0.0
    check_everywhere(IDENTITY, [odd, zeros, torch.full((99,), math.nan), torch.full((99,), -0.0)])


def test_quantized_tensors_keep_their_scheme_and_strides():
    x, scales = torch.randn(2, 3, 4, 5), torch.tensor([0.1, 0.02, 0.3])
    last = x.contiguous(memory_format=torch.channels_last)
    points = torch.tensor([1, 2, 3])
    per_tensor = torch.quantize_per_tensor(x, 0.1, 7, torch.quint8)
    per_channel = torch.quantize_per_channel(x, scales, points, 1, torch.qint8)
    check_everywhere(
        IDENTITY,
        [
            per_tensor,
            per_tensor.permute(3, 1, 0, 2),
            per_tensor[:, :, ::2],
            per_tensor[0, 0, 0, 0],
            per_tensor[:1].expand(9, -1, -1, -1),
            per_tensor[:0],
            torch.quantize_per_tensor(x, 1e-5, -3, torch.qint32),
            per_channel,
            per_channel[:, :, 1:3],
            torch.quantize_per_channel(last, scales, points, 1, torch.quint8),
            torch.quantize_per_channel(x, scales, points + 0.5, 1, torch.quint8),
        ],
    )


def test_lazy_conjugates_and_negations_keep_their_values():
    x = torch.randn(3, 4, dtype=torch.complex64)
    assert torch.equal(regenerate(x.conj()), x.conj())
    assert torch.equal(regenerate(x.conj().imag), -x.imag)


@pytest.mark.parametrize(
    ("array", "strides"),
    [
        (np.asfortranarray(np.arange(6.0).reshape(2, 3)), (1, 2)),
        (np.arange(6, dtype=">i4")[::-1], (1,)),
        (np.array(True), ()),
    ],
)
def test_numpy_arrays_become_tensors(array, strides):
    tensor = regenerate(array)
    assert (tensor.tolist(), tensor.stride()) == (array.tolist(), strides)


def test_each_call_gives_fresh_tensors():
    model = lite(bundler.bundle(IDENTITY, [(torch.arange(4, dtype=torch.uint8),)]))
    model.run_method("get_bundled_input_for_forward", 0)[0].add_(1)
    assert model.run_method("get_bundled_input_for_forward", 0)[0].tolist() == [0, 1, 2, 3]


def test_an_expanded_view_is_never_materialised():
    huge = torch.tensor([1.0, 2.0]).expand(10**12, 2)
    result = regenerate(huge)
    assert (result.shape, result.stride(), result[-1].tolist()) == (huge.shape, (0, 1), [1, 2])


def test_what_lies_between_a_views_elements_is_not_stored():
    secret = torch.tensor([1, 0x5EC2E7, 2, 0x5EC2E7, 3])
    bundled = bundler.bundle(IDENTITY, [(secret[::2],)])
    assert b"\xe7\xc2\x5e" not in bundled._bundled_inputs_deflated_forward.numpy().tobytes()
