"""Each sample's image beside both models' answers, for the HTML page of a comparison."""

import base64
import contextlib
import io
from dataclasses import dataclass

from PIL.Image import Image

from bundler.reports.answers import one_per_sample
from bundler.support.previews import previews
from inflaters.errors import Error
from mobile_runtime.formats import bundle_of
from mobile_runtime.manifest import StoredSample
from mobile_runtime.support import sample_place
from mobile_runtime.wire import Comparison, SampleComparison

_SIDE = 192
_MOST_CARDS = 200


@dataclass(frozen=True)
class Card:
    title: str
    picture: str | None  # as a data URL
    row: SampleComparison


def cards(result: Comparison, most: int = _MOST_CARDS, *, show_inputs: bool = False) -> list[Card]:
    """Return a card for each sample with an image or a top class, those that differ first.

    A companion file may hold private data, so its images are included only with `show_inputs`.
    """
    samples = {}
    with contextlib.suppress(Error):  # the file may be gone, and the answers still stand
        manifest = bundle_of(result.samples).manifest if result.samples else None
        if manifest and (show_inputs or not manifest.companion):
            samples = {label: manifest.sample(key) for label, key in manifest.by_label().items()}
    found = []
    for row in sorted(one_per_sample(result), key=lambda row: row.answers.status == "same")[:most]:
        sample = samples.get((row.method, row.sample))
        picture = _thumbnail(sample) if sample else None
        device = f" on {row.device}" if result.machines[1:] else ""
        if picture or row.answers.best:
            found.append(Card(sample_place(row.method, row.sample) + device, picture, row))
    return found


def _thumbnail(sample: StoredSample) -> str | None:
    for tensor in sample.tensors():
        for _, picture in previews(tensor.regenerate()):
            return thumbnail_url(picture)
    return None


def thumbnail_url(image: Image) -> str:
    """Shrink the image in place, and return it as a data URL."""
    image.thumbnail((_SIDE, _SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
