"""What samples add to a file, and what regenerating them costs, beside upstream."""

import functools
from typing import Any

import torch
import torch.utils.bundled_inputs as upstream

import bundler
import inflaters
from benchmarks import measure
from benchmarks.measure import getter, growth, identity, report, time_ratio
from tests.support.overhead import many_samples, seven_samples


def ours(samples: list[tuple[Any, ...]]) -> Any:
    return bundler.bundle(identity(), samples, expect=None)


def theirs(samples: list[tuple[Any, ...]]) -> Any:
    model = bundler.strip(identity())  # a class of its own, as upstream changes the class
    upstream.augment_model_with_bundled_inputs(model, samples)
    return model


def main() -> None:
    measure.start()
    seven = ours(seven_samples(inflaters.randn)), theirs(seven_samples(upstream.bundle_randn))
    samples = many_samples(1000)
    many = ours(samples), theirs(samples)
    savers = {
        "torch.jit.save": measure.stock_saver,
        "bundler.save, .ptl": measure.our_saver,
        "torch's lite saver": measure.stock_lite_saver,
    }
    report(
        ("bytes added", "model-bundler", "upstream"),
        [
            (f"{title}, {name}", *(growth(model, saver) for model in pair))
            for title, pair in (("7 samples", seven), ("1,000 samples", many))
            for name, saver in savers.items()
        ],
    )

    ratio = time_ratio(getter(many[0], 999), getter(ours(samples[:1])), 2000)
    rows = [("one sample of 1,000, against a bundle of one", f"{ratio:.2f}")]
    for shape in [(2**16,), (1, 3, 224, 224), (2**24,)]:
        reference = functools.partial(torch.randn_like, torch.empty(shape))
        pairs = 9 if shape == (2**24,) else 300
        ratio = time_ratio(getter(ours([(inflaters.randn(shape),)])), reference, pairs)
        rows.append((f"randn{list(shape)}, against torch.randn_like", f"{ratio:.2f}"))
    report(("time on lite, 1 thread", "ratio"), rows)


if __name__ == "__main__":
    main()
