"""Finds preprocessing mistakes, by comparing an app's input tensor with a sample's."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn import functional

from bundler.diagnosis.records import InputCheck, InputMistake, percent
from bundler.exporter.agreement import concrete
from bundler.sources.files import read_file
from bundler.sources.options import Context
from bundler.sources.raw import has_raw_suffix
from inflaters.errors import Error, InvalidValueError
from mobile_runtime.api import MadeCall
from mobile_runtime.support import PathLike, as_path, reading
from mobile_runtime.wire import walk

Tensor = torch.Tensor
_SAME, _RECOGNISED = 0.05, 0.5  # errors: of decoding an image again, and of the same scene
_SIDE = 48  # at which crops are searched for
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Each has the mean and the deviation of pixels that go from 0 to 1.
_NORMALIZATIONS: dict[str, tuple[Sequence[float], Sequence[float]]] = {
    "values from 0 to 1": ([0], [1]),
    "values from 0 to 255": ([0], [1 / 255]),
    "ImageNet's mean and std": _IMAGENET,
    "values from -1 to 1": ([0.5], [0.5]),
    "CLIP's mean and std": ((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),
    "ImageNet's mean and std on values from 0 to 255": (
        [x / 255 for x in _IMAGENET[0]],
        [x / 255 for x in _IMAGENET[1]],
    ),
}
_TURNS = ("", "rotated 90° counterclockwise", "rotated 180°", "rotated 90° clockwise")
_FLIPS = (
    "flipped left to right",
    "transposed",
    "flipped upside down",
    "transposed and turned 180°",
)
_ZOOMS = (1 / 2, 9 / 16, 2 / 3, 3 / 4, 0.8, 0.875, 0.95)
_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)


@dataclass(frozen=True)
class _Hypothesis:
    """A hypothesis: the app's tensor with some `mistakes` undone, beside the sample's tensor.

    Both have channels first.
    """

    ours: Tensor
    theirs: Tensor
    mistakes: tuple[tuple[str, str], ...] = ()

    def undoing(
        self, kind: str, message: str, ours: Tensor, theirs: Tensor | None = None
    ) -> "_Hypothesis":
        mistakes = (*self.mistakes, (kind, message)) if message else self.mistakes
        return _Hypothesis(ours, self.theirs if theirs is None else theirs, mistakes)

    def fit(self) -> tuple[Tensor, Tensor, float]:
        """Return each channel's gain and offset, and the error that those do not account for."""
        ours, theirs = self.ours.flatten(1), self.theirs.flatten(1)
        x, y = theirs - theirs.mean(1, keepdim=True), ours - ours.mean(1, keepdim=True)
        gain = (x * y).sum(1) / x.square().sum(1).clamp(min=1e-30)
        left = (y - gain[:, None] * x).norm(dim=1) / y.norm(dim=1).clamp(min=1e-30)
        error = float(left.masked_fill(x.any(1) & ~y.any(1), 1).mean().nan_to_num(1))
        return gain, ours.mean(1) - gain * theirs.mean(1), error

    @property
    def cost(self) -> float:
        """The remaining error, with a penalty for each mistake so that simpler explanations win."""
        return (self.fit()[2] + 0.002) * 1.15 ** len(self.mistakes)


def check_input(path: PathLike, calls: Sequence[MadeCall]) -> InputCheck:
    file, found = as_path(path), []
    for call in calls:
        samples = (x for _, x in walk(call.arguments) if isinstance(x, Tensor) and x.numel() > 1)
        for sample in samples:
            for dumped in _read(file, sample):
                if not dumped.isfinite().all():
                    continue
                image = _as_image(sample)
                readings = (
                    _signal_hypotheses(dumped, sample)
                    if image is None
                    else _image_hypotheses(dumped, sample, image)
                )
                found += [(x.cost, call.place, x, image is not None) for x in readings]
    if not found:
        raise InvalidValueError(
            f"{file} has NaN, or a size that fits no input of the samples. Dump the tensor that "
            "the app passes to the model, as .npy if its shape may differ."
        )
    _, place, reading, is_image = min(found, key=lambda x: x[0])
    error = reading.fit()[2]
    mistakes = [*reading.mistakes, *_value_mistakes(reading, is_image)]
    if error > _RECOGNISED:
        mistakes = [("unrecognised", "is like no sample; is it of the same image or audio?")]
    elif error > _SAME and not any(kind in ("crop", "size", "rate") for kind, _ in mistakes):
        cause = "another resize filter or crop" if is_image else "other filters or features"
        mistakes.append(
            (
                "resize" if is_image else "other",
                f"is {percent(error)} off in its details, as from {cause}",
            )
        )
    return InputCheck(
        file=str(path),
        sample=place,
        mistakes=[InputMistake(kind=kind, message=f"The input {text}") for kind, text in mistakes],
        remaining_error=error,
    )


def _read(file: Path, sample: Tensor) -> Iterator[Tensor]:
    """Yield the file's tensor, or for bare values, each way to read them that their size allows."""
    with reading(file):
        size = file.stat().st_size
    options: list[dict[str, object]] = [{}]
    if has_raw_suffix(file):
        widths = {"float32": 4, "float16": 2, "int16": 2, "uint8": 1}
        whole = [x for x, width in widths.items() if size == width * sample.numel()]
        options = [{"dtype": x, "shape": [-1]} for x in whole or widths if size % widths[x] == 0]
    for given in options:
        try:
            value = read_file(file, given, Context()).value
        except Error as error:
            raise type(error)(f"Cannot read {file}: {error}") from error
        tensor = concrete(value)
        if not isinstance(tensor, Tensor):
            raise InvalidValueError(
                f"{file} is not one tensor. Save the input alone, as .npy or .bin."
            )
        yield tensor.double()


def _as_image(tensor: Tensor) -> Tensor | None:
    """Return it as channels, height and width, if it has the shape of an image."""
    if tensor.dim() == 4 and len(tensor) == 1:
        tensor = tensor[0]
    if tensor.dim() != 3 or sorted(tensor.shape)[1] < 8:
        return None
    if len(tensor) in (1, 3, 4):
        return tensor.double()
    return tensor.double().permute(2, 0, 1) if tensor.shape[2] in (1, 3, 4) else None


def _resized(image: Tensor, size: Sequence[int]) -> Tensor:
    return functional.interpolate(image[None], tuple(size), mode="bilinear", antialias=True)[0]


def _shrunk(reading: _Hypothesis) -> _Hypothesis:
    ours, theirs = (_resized(x, (_SIDE, _SIDE)) for x in (reading.ours, reading.theirs))
    return _Hypothesis(ours, theirs, reading.mistakes)


def _image_hypotheses(dumped: Tensor, sample: Tensor, image: Tensor) -> Iterator[_Hypothesis]:
    for laid in _layouts(dumped, sample, image):
        turned = min(_orientations(laid), key=lambda x: x.cost)
        if turned.fit()[2] > _SAME:  # another crop may hide how it is turned
            small = list(map(_shrunk, _orientations(laid)))
            likely = [small[0], min(small, key=lambda x: x.cost)]
            cropped = min((x for y in likely for x in _crops(y)), key=lambda x: x.cost)
            turned = cropped if cropped.cost < min(x.cost for x in small) / 1.5 else turned
        yield turned
        if len(image) == 3:
            message = "has red and blue swapped (BGR)"
            yield turned.undoing("channel-order", message, turned.ours.flip(0))


def _layouts(dumped: Tensor, sample: Tensor, image: Tensor) -> Iterator[_Hypothesis]:
    """Yield each way in which the app may have laid an image out in memory."""
    (channels, *size), start = image.shape, _Hypothesis(image, image)
    wanted = "NCHW" if sample.shape[-3:] == image.shape else "NHWC"
    own = _as_image(dumped)
    sizes = {tuple(size), tuple(size[::-1]), tuple(own.shape[1:] if own is not None else size)}
    for (height, width), count in itertools.product(sorted(sizes), {channels, 4}):
        if dumped.numel() != count * height * width or count < channels:
            continue
        layouts = {
            "NCHW": dumped.reshape(count, height, width),
            "NHWC": dumped.reshape(height, width, count).permute(2, 0, 1),
        }
        for name, laid in layouts.items():
            message = f"is laid out as {name}, and the model takes {wanted}" * (name != wanted)
            reading = start.undoing("layout", message, laid[:channels])
            if count > channels:
                reading = reading.undoing("channels", "has a fourth channel (RGBA)", reading.ours)
            yield reading


def _orientations(reading: _Hypothesis) -> Iterator[_Hypothesis]:
    size = reading.theirs.shape[1:]
    for flip, turns in itertools.product((False, True), range(4)):
        ours = reading.ours.rot90(-turns, (1, 2))
        how = (_FLIPS if flip else _TURNS)[turns]
        turned = reading.undoing("orientation", how and f"is {how}", ours.flip(2) if flip else ours)
        if ours.shape[1:] != size:
            message = "is {}x{} pixels, and the sample {}x{}".format(*ours.shape[1:], *size)
            turned = turned.undoing("size", message, _resized(turned.ours, size))
        yield turned


def _crops(reading: _Hypothesis) -> Iterator[_Hypothesis]:
    """Yield a hypothesis for each way in which one image may be a centre crop of the other."""

    def middle(image: Tensor, zoom: Sequence[float]) -> Tensor:
        scale = torch.tensor(
            [[[min(zoom[1], 1), 0, 0], [0, min(zoom[0], 1), 0]]], dtype=image.dtype
        )
        grid = functional.affine_grid(scale, [1, *image.shape], align_corners=False)
        return functional.grid_sample(image[None], grid, align_corners=False)[0]

    zooms = [1, *_ZOOMS, *(1 / x for x in _ZOOMS)]
    for common, stretch in itertools.product((1, 0.875, 1 / 0.875), zooms):
        shapes = {(common * stretch, common), (common, common * stretch), (stretch, stretch)}
        for height, width in sorted(shapes - {(1, 1)}):
            message = (
                f"has another crop or resize: it shows {width:.0%} of the sample's width and "
                f"{height:.0%} of its height"
            )
            ours = middle(reading.ours, (1 / height, 1 / width))
            yield reading.undoing("crop", message, ours, middle(reading.theirs, (height, width)))


def _signal_hypotheses(dumped: Tensor, sample: Tensor) -> Iterator[_Hypothesis]:
    ours, theirs = dumped.reshape(1, -1), sample.double().reshape(1, -1)
    start, length = _Hypothesis(ours, theirs), theirs.shape[1]
    if ours.shape == theirs.shape:
        yield start
    if sample.squeeze().dim() > 1:
        if ours.shape == theirs.shape:
            swapped = ours.reshape(sample.transpose(-1, -2).shape).transpose(-1, -2).reshape(1, -1)
            yield start.undoing("layout", "has its last two axes swapped", swapped)
        return
    for ratio in sorted({a / b for a in _RATES for b in _RATES}):
        count = min(int(ours.shape[1] / ratio), length)
        if count < max(length // 8, 2):
            continue
        taken = ours[:, (torch.arange(count) * ratio).round().long().clamp(max=ours.shape[1] - 1)]
        message = f"has {ratio:.3g} times the sample's rate, as from another sample rate or stereo"
        reading = start.undoing("rate", message * (ratio != 1), taken, theirs[:, :count])
        if ratio == 1 and ours.shape != theirs.shape:
            message = f"has {ours.shape[1]:,} values, and the sample {length:,}"
            reading = reading.undoing("length", message, taken)
        yield reading
        if ratio == 1:
            yield _aligned(reading)


def _aligned(reading: _Hypothesis) -> _Hypothesis:
    count = reading.ours.shape[1]
    ours, theirs = (
        torch.fft.rfft(x[0] - x.mean(), 2 * count) for x in (reading.ours, reading.theirs)
    )
    lag = (int(torch.fft.irfft(ours * theirs.conj()).argmax()) + count) % (2 * count) - count
    if not 0 < abs(lag) < count / 2:
        return reading
    late, early = max(lag, 0), max(-lag, 0)
    message = f"is {abs(lag):,} values {'late' if late else 'early'}"
    shifted = reading.ours[:, late : count - early], reading.theirs[:, early : count - late]
    return reading.undoing("shift", message, *shifted)


def _value_mistakes(reading: _Hypothesis, is_image: bool) -> Iterator[tuple[str, str]]:
    gain, offset, error = reading.fit()
    theirs = reading.theirs.flatten(1)
    seen, slack = gain[:, None] * theirs + offset[:, None], 0.02 + error**2 * 2

    def distance(predicted: Tensor) -> float:
        return float((predicted - seen).norm() / (seen - seen.mean()).norm().clamp(min=1e-30))

    if distance(theirs) < slack:
        return
    swapped = any(kind == "channel-order" for kind, _ in reading.mistakes)
    fits = []
    for old, new in itertools.product(_NORMALIZATIONS if is_image else (), repeat=2):
        numbers = (*_NORMALIZATIONS[old], *_NORMALIZATIONS[new])
        mean, std, new_mean, new_std = (torch.tensor(x)[: len(theirs), None] for x in numbers)
        if len(theirs) > 3:
            break
        pixels = theirs * std + mean
        if pixels.min() > -0.05 and 0.1 < pixels.max() < 1.05:
            for flip in {False, swapped}:  # the app may swap before or after it normalizes
                shift, scale = (x.flip(0) if flip else x for x in (new_mean, new_std))
                fits.append((round(distance((pixels - shift) / scale), 3), old, new))
    far, old, new = min(fits, key=lambda x: x[0], default=(math.inf, "", ""))
    if far < slack:
        if old != new:
            yield (
                "range" if "255" in old + new else "normalization",
                f"has {new}, and the sample has {old}",
            )
    elif not is_image and math.isclose(float(gain[0]), 2**15, rel_tol=slack):
        yield "range", "has 16-bit integers that were not divided by 32,768"
    else:
        gains, offsets = (", ".join(f"{x:.3g}" for x in row.tolist()) for row in (gain, offset))
        yield (
            "normalization",
            f"is normalized differently: it is the sample times {gains}, plus {offsets}",
        )
