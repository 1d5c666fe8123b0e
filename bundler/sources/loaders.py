"""Reads a data loader so that it gives the same batches each time."""

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from inflaters.errors import InvalidTypeError
from inflaters.tensors import is_tensor


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """Fix the global generators that shuffling and augmenting draw from, and restore them after."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(0)
        yield


def repeatable(loader: Any, most: int) -> Iterable[Any]:
    """Return the batches of `loader`.

    If its examples can be fetched by index, take up to `most`, evenly spaced and in order.
    """
    if data := sys.modules.get("torch.utils.data"):
        if isinstance(loader, data.Dataset) and not isinstance(loader, data.IterableDataset):
            loader = data.DataLoader(loader)
        if indices := _indices(loader, data):
            count = min(len(indices), most)
            loader = data.DataLoader(
                loader.dataset,
                getattr(loader.batch_sampler, "batch_size", None),
                sampler=[indices[i * len(indices) // count] for i in range(count)],
                collate_fn=loader.collate_fn,
                num_workers=loader.num_workers,
                worker_init_fn=loader.worker_init_fn,
                multiprocessing_context=loader.multiprocessing_context,
            )
    if is_tensor(loader) or isinstance(loader, Mapping | str) or not isinstance(loader, Iterable):
        raise InvalidTypeError(
            f"capture needs a DataLoader or other batches, but got {type(loader).__name__}. "
            "For one batch, write capture([batch])."
        )
    return loader


def _indices(loader: Any, data: Any) -> Sequence[int]:
    """Return the indices that a DataLoader draws from, or none if only running it would tell."""
    if getattr(type(loader), "__iter__", None) is not data.DataLoader.__iter__:
        return ()
    if loader.batch_sampler is None:
        sampler = loader.sampler
    elif type(loader.batch_sampler) is data.BatchSampler:
        sampler = loader.batch_sampler.sampler
    else:
        return ()
    if type(sampler) in (data.SequentialSampler, data.RandomSampler):
        return range(len(sampler.data_source))
    if type(sampler) is data.SubsetRandomSampler:
        return sorted(map(int, sampler.indices))
    return ()
