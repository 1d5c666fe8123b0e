import math

import numpy as np
import pytest
import torch
from scipy import stats

import bundler
import inflaters
from tests.support.models import Identity, script
from tests.support.saving import regenerate, saved
from tests.support.values import facts


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("zeros", (2, 3), {}),
        ("zeros", ((),), {"dtype": torch.bfloat16}),
        ("zeros", (0, 3), {"device": "cpu"}),
        ("ones", ([4],), {"dtype": torch.complex64}),
        ("ones", (), {"size": (2, 2), "dtype": torch.float8_e5m2}),
        ("full", ((2,), 7), {}),
        ("full", ((2,), True), {}),
        ("full", ((2,), -0.0), {}),
        ("full", ((2,), -math.inf), {"dtype": torch.half}),
        ("full", ((2,), 0.1), {"dtype": torch.bfloat16}),
        ("full", (), {"size": (2,), "fill_value": 1j}),
    ],
)
def test_constants_match_torch(name, args, options):
    template = getattr(inflaters, name)(*args, **options)
    assert facts(regenerate(template)) == facts(getattr(torch, name)(*args, **options))


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 1, 2), (2, 3, 4, 5, 6)])
def test_templates_take_a_memory_format(shape):
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    result = regenerate(inflaters.randn(shape, memory_format=last))
    assert result.stride() == torch.empty(shape, memory_format=last).stride()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_randn_is_normal_with_real_tails(seed):
    x = regenerate(inflaters.randn(1_000_000, seed=seed)).double().numpy()
    assert stats.kstest(x, "norm").pvalue > 0.01
    assert np.abs(x).max() > 4.5
    for sigma in (2, 3, 4):
        assert (
            stats.binomtest((np.abs(x) > sigma).sum(), x.size, 2 * stats.norm.sf(sigma)).pvalue
            > 1e-3
        )


def test_randn_has_no_correlation_between_neighbours_or_seeds():
    count = 1 << 20
    x, *others = (regenerate(inflaters.randn(count, seed=s)).double().numpy() for s in range(4))
    for first, second in [(x, x), (x * x, x * x), *((x, other) for other in others)]:
        spectra = [np.fft.rfft(stats.zscore(side)) for side in (first, second)]
        at_every_lag = np.fft.irfft(spectra[0] * spectra[1].conj()) / count
        start = 1 if np.array_equal(first, second) else 0
        assert np.abs(at_every_lag[start:]).max() * count**0.5 < 6


def test_seeds_repeat_and_default_seeds_differ():
    same, seeded = inflaters.randn(9), inflaters.randn(9, seed=1)
    bundled = bundler.bundle(script(Identity()), [(same,), (same,), (seeded,), (seeded,)])
    a, b, c, d = (row[0].tolist() for row in bundled.get_all_bundled_inputs())
    assert a != b != c != a
    assert c == d


@pytest.mark.parametrize(
    "dtype", [torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat]
)
def test_float_noise_in_every_dtype(dtype):
    rows = [(make(100_000, dtype=dtype),) for make in (inflaters.rand, inflaters.randn)]
    bundled = bundler.bundle(script(Identity()), rows)  # which also compares torch with NumPy
    (uniform,), (normal,) = bundled.get_all_bundled_inputs()
    assert uniform.dtype == normal.dtype == dtype
    uniform = uniform.to(torch.cdouble).real
    assert 0 <= uniform.min() < uniform.max() < 1
    assert stats.kstest(uniform, "uniform").statistic < 0.008
    assert normal.to(torch.cdouble).std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 2, torch.bool), (-3, 4, torch.int8), (0, 256, torch.uint8), (5, 9, torch.float32)],
)
def test_randint_is_even_over_its_range(low, high, dtype):
    x = regenerate(inflaters.randint(low, high, (50_000,), dtype=dtype))
    values, counts = x.long().unique(return_counts=True)
    assert (x.dtype, values.tolist()) == (dtype, list(range(low, high)))
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("bounds", [(0, 3 * 2**29), (-(2**50), 2**50), (-(2**63), 2**63 - 1)])
def test_randint_over_wide_ranges(bounds):
    x = regenerate(inflaters.randint(*bounds, size=(50_000,))).double()
    assert stats.kstest((x - bounds[0]) / float(bounds[1] - bounds[0]), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8, torch.qint32])
def test_quantized_templates_round_as_torch_does(dtype):
    noise = inflaters.randn(4, 3, 500, seed=3)
    x, scales, points = regenerate(noise), [0.5, 0.25, 2**-7], [0, 3, 100]
    expected = torch.quantize_per_tensor(x, 0.01, 3, dtype)
    assert facts(regenerate(inflaters.quantized(noise, 0.01, 3, dtype))) == facts(expected)
    expected = torch.quantize_per_channel(x, torch.tensor(scales), torch.tensor(points), 1, dtype)
    assert facts(regenerate(inflaters.quantized(noise, scales, points, dtype, axis=1))) == facts(
        expected
    )


@pytest.mark.parametrize(
    "original",
    [
        torch.randn(4, 3, 80, 80).contiguous(memory_format=torch.channels_last) * 5 + 2,
        torch.randn(80_000).relu(),
        torch.rand(80_000).double() / 100 + 48.857,
        1 - torch.rand(80_000) / 1e4,
        torch.rand(80_000).half(),
        torch.rand(80_000).bfloat16(),
        (torch.rand(80_000) ** 3 * 30_000).long() + 100,
        (torch.rand(80_000) < 0.1).int(),
        torch.rand(80_000) < 0.8,
        torch.randint(256, (300, 600), dtype=torch.uint8)[:, ::2],
    ],
    ids=[
        "photo",
        "relu",
        "latitudes",
        "near one",
        "half",
        "bfloat16",
        "tokens",
        "mask",
        "bool",
        "stepped",
    ],
)
def test_like_keeps_layout_range_mean_and_spread(original):
    result = regenerate(inflaters.like(original))
    assert facts(result)[:4] == facts(original)[:4]
    x, y = original.double().numpy(), result.double().numpy()
    assert x.min() <= y.min() < y.max() <= x.max()
    assert y.mean() == pytest.approx(x.mean(), abs=0.02 * x.std())
    assert y.std() == pytest.approx(x.std(), rel=0.02)


def test_like_stores_nothing_that_depends_on_order():
    private = torch.randint(30_000, (4096,))
    files = [
        saved(bundler.bundle(script(Identity()), [(inflaters.like(x),)]))
        for x in (private, private.flip(0))
    ]
    assert files[0] == files[1]


def test_like_copes_with_odd_tensors():
    mask = torch.full((200, 200), -math.inf).triu(1)
    assert regenerate(inflaters.like(mask)).isinf().float().mean() == pytest.approx(0.5, abs=0.02)
    quantized = torch.quantize_per_tensor(torch.randn(99), 0.1, 3, torch.qint8)
    for odd in (
        quantized,
        torch.zeros(0, 2),
        torch.tensor(3.0),
        torch.full((5,), math.nan),
        torch.tensor([-3e38, 1.0, 3e38]),
        torch.tensor([-(2**63), 0, 2**63 - 1]),
        torch.randn(7, dtype=torch.cfloat),
        torch.arange(9.0).unfold(0, 3, 1),
    ):
        assert facts(regenerate(inflaters.like(odd)))[:4] == facts(odd)[:4]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: inflaters.zeros(-1), "sizes of zero or more"),
        (lambda: inflaters.zeros(2.0), "must be an integer"),
        (lambda: inflaters.zeros(2, dtpe="int8"), "takes no dtpe="),
        (lambda: inflaters.zeros(2, device="cuda"), "Drop device=cuda"),
        (lambda: inflaters.zeros(2, memory_format=torch.channels_last), "does not fit"),
        (lambda: inflaters.full((2,), 300, dtype=torch.uint8), "does not fit uint8"),
        (lambda: inflaters.randn(2, dtype=torch.int32), "use randint"),
        (lambda: inflaters.randint(5, 5, (2,)), "low < high"),
        (lambda: inflaters.randint(0, 5, 2), r"write \(2,\)"),
        (lambda: inflaters.quantized(inflaters.randn(2), 0, 0, torch.qint8), "positive scales"),
        (lambda: inflaters.like([1, 2]), "Expected a tensor"),
    ],
)
def test_bad_templates_are_refused_when_made(make, words):
    with pytest.raises(inflaters.Error, match=words):
        make()
