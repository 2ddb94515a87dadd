"""Whether one frame shows all that another shows, judged on their pixels at full detail.

The larger frame is resized to the smaller. Their difference is blurred, since the errors of
compression cancel within a few pixels and a real change does not. Those errors also lie wherever
there is detail, so a change is a peak that stands above the rest of the frame.
"""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageStat
from scipy.ndimage import maximum_filter

from cbir_dist.analysis.duplicates.reasons import Reason
from cbir_dist.arrays import Array
from cbir_dist.images.decode import frames
from cbir_dist.jit import kernel

_TILE = 8
_FILTERS = [Image.Resampling[n] for n in ("LANCZOS", "BICUBIC", "BILINEAR", "BOX", "NEAREST")]
_WINDOW = 48
#: Errors grow with a tile's contrast plus this many levels.
_BASE_CONTRAST = 100
#: A picture that spans fewer levels, such as a night sky, gets tighter limits in proportion.
_FULL_RANGE = 64
#: The side, in pixels, of the middle part that is tested for whether the kept frame is the copy.
_MIDDLE = 1024
#: Aliasing and compression give a copy at most this multiple of its original's fine detail.
_SHARPER = 1.5
#: An original's JPEG blocks show at most this many times as much as those of its JPEG copy.
_BLOCKIER = 1.12


class _Check(NamedTuple):
    """How far a plane may differ in any tile: `floor` levels, plus a share of the contrast."""

    reason: Reason
    #: Of luma, blue chroma, red chroma and alpha.
    planes: slice
    #: The planes are first reduced by this factor. Wide changes show even when they are faint.
    reduction: int
    floor: float
    #: The share is this multiple of the error that is usual in the frame, up to `ceiling`.
    multiple: float
    ceiling: float
    #: Ripples around type are clipped at white, which darkens whole paragraphs a little.
    ceiling_on_paper: float


_CHECKS = (
    _Check(Reason.TRANSPARENCY, slice(3, 4), 1, 2.0, 2.2, 0.06, 0.06),
    _Check(Reason.CONTENT, slice(0, 1), 1, 1.5, 2.4, 0.062, 0.062),
    _Check(Reason.COLOUR, slice(1, 3), 2, 2.5, 1.9, 0.09, 0.09),
    _Check(Reason.CONTENT, slice(0, 1), 4, 1.5, 1.8, 0.022, 0.032),
    _Check(Reason.COLOUR, slice(1, 3), 8, 1.5, 1.0, 0.016, 0.016),
    _Check(Reason.CONTENT, slice(0, 1), 16, 1.5, 2.5, 0.007, 0.014),
)


def difference(
    kept: Image.Image, other: Image.Image, jpeg_options: Mapping[str, Any] | None = None
) -> Reason | None:
    """Why `kept` cannot stand in for `other`, if it cannot.

    Frames are RGB, or RGBa if partly transparent. `jpeg_options` are those that `other` was
    saved with.
    """
    if kept.mode != other.mode:
        return Reason.TRANSPARENCY
    small, large = sorted((other, kept), key=lambda frame: frame.width * frame.height)
    # Each side of a resized copy may have been rounded by a pixel.
    if abs(small.width * large.height - small.height * large.width) > sum(large.size):
        return Reason.SHAPE
    reference = _shrunk(large, small)
    if jpeg_options and small is other:
        reference = _saved_alike(reference, other, jpeg_options)
    reason = _local_difference(_planes(reference), _planes(small))
    if reason is not None:
        return reason
    if large is other:
        return Reason.DETAIL if _detail_beyond(large, small) > 0 else None
    # The better-ranked file may itself be the copy. The middle of the frame is enough to tell.
    kept, reference, other = (
        _middle(f, _MIDDLE / max(kept.size)) for f in (kept, reference, other)
    )
    if _loss(other, 0.6) > _SHARPER * (_loss(reference, 0.6) + 0.5):
        return Reason.DETAIL
    if large.size != small.size:
        is_original = _detail_beyond(kept, other) < 0
    else:
        is_original = bool(jpeg_options) and _blocking(reference) > _BLOCKIER * _blocking(other)
    return Reason.ORIGINAL if is_original else None


def _shrunk(large: Image.Image, small: Image.Image) -> Image.Image:
    """`large` at the size of `small`, by the filter that best explains its busiest part."""
    if large.size == small.size:
        return large
    green = small.getchannel(1)
    edges = ImageChops.difference(green, green.filter(ImageFilter.BoxBlur(1)))
    busy = np.asarray(edges.reduce(_WINDOW))
    row, column = np.unravel_index(busy.argmax(), busy.shape)
    left, top = (max(int(n) - 1, 0) * _WINDOW for n in (column, row))
    right, bottom = min(left + 3 * _WINDOW, small.width), min(top + 3 * _WINDOW, small.height)
    window = small.crop((left, top, right, bottom))
    box = (
        left * large.width / small.width,
        top * large.height / small.height,
        right * large.width / small.width,
        bottom * large.height / small.height,
    )

    def error(resample: Image.Resampling) -> float:
        return _rms(large.resize(window.size, resample, box), window)

    return large.resize(small.size, min(_FILTERS, key=error))


def _saved_alike(frame: Image.Image, other: Image.Image, options: Mapping[str, Any]) -> Image.Image:
    """`frame` compressed as `other` was, if that gives most of `other` exactly; else as it is.

    Then no error of compression is left for a small change to hide in.
    """
    file = io.BytesIO()
    frame.save(file, "JPEG", **options)
    saved = next(frames(file.getvalue()))
    peaks, contrasts = _tiles(np.asarray(saved.convert("L")), np.asarray(other.convert("L")))
    return saved if np.quantile(peaks[_busy(contrasts)], 0.9) == 0 else frame


def _planes(frame: Image.Image) -> list[Image.Image]:
    if frame.mode == "RGB":
        return list(frame.convert("YCbCr").split())
    *colours, alpha = frame.split()
    return [*_planes(Image.merge("RGB", colours)), alpha]


def _local_difference(first: list[Image.Image], second: list[Image.Image]) -> Reason | None:
    span = max(int(np.ptp(plane.getextrema())) for plane in second)
    strictness = min(span / _FULL_RANGE, 1)
    paper = _paper_tone(second[0])
    for check in _CHECKS:
        for planes in zip(first[check.planes], second[check.planes], strict=True):
            peaks, contrasts = _tiles(*(np.asarray(p.reduce(check.reduction)) for p in planes))
            scale = maximum_filter(contrasts, 3) + _BASE_CONTRAST
            share = check.multiple * _usual_error((peaks / scale)[_busy(contrasts)], paper)
            ceiling = check.ceiling_on_paper if paper and paper > 127 else check.ceiling
            limits = check.floor + min(share, ceiling) * scale
            if paper is not None and check.reduction == 1:  # a scan's grain, in its empty tiles
                limits += min(np.quantile(peaks, 0.25), check.floor)
            if (peaks > strictness * limits).any():
                return check.reason
    return None


def _paper_tone(luma: Image.Image) -> int | None:
    """The background tone, if the frame is a page: mostly that tone, with marks far from it."""
    counts = np.array(luma.histogram())
    offsets = np.abs(np.arange(256) - counts.argmax())
    is_page = counts[offsets <= 12].sum() > 0.6 * counts.sum() and counts[offsets > 64].any()
    return int(counts.argmax()) if is_page else None


def _usual_error(errors: Array, paper: int | None) -> float:
    """The error that compression leaves in the detailed tiles of a page or a photograph."""
    if paper is not None:  # most tiles may hold ruled lines, which compress better than type
        return float(0.8 * np.quantile(errors, 0.9))
    # The worst of a photograph's varied tiles grows with their number.
    return float(np.quantile(errors, 0.75) * (1 + 0.17 * np.log(max(len(errors) / 200, 1))))


def _busy(contrasts: Array) -> Array:
    """The tiles with detail. The blank paper of a form would say that there is no error."""
    return np.asarray(contrasts >= contrasts.max() / 4)


def _detail_beyond(large: Image.Image, small: Image.Image) -> float:
    """Positive if `large` is more than an enlargement of `small`, and negative if it is one.

    A real picture has about as much detail at each scale as at the next. So what `large` loses
    at the size of `small` is set against what `small` loses when it is reduced as much again.
    """
    ratio = small.width / large.width
    return _loss(large, ratio) - (0.12 + 0.58 * ratio) * _loss(small, ratio)


def _loss(frame: Image.Image, ratio: float) -> float:
    """The detail that would not survive a reduction."""
    luma, lanczos = _luma(frame), Image.Resampling.LANCZOS
    size = max(round(ratio * luma.width), 1), max(round(ratio * luma.height), 1)
    return _rms(luma, luma.resize(size, lanczos).resize(luma.size, lanczos))


def _blocking(frame: Image.Image) -> float:
    """Steps between pixels at the borders of JPEG's blocks, as a multiple of steps anywhere."""
    luma = np.asarray(_luma(frame), np.int16)
    if min(luma.shape) <= _TILE:
        return 1
    # Capped, so that the picture's own edges count for little.
    steps = [np.minimum(np.abs(np.diff(lines)), 12) for lines in (luma, luma.T)]
    at_borders = sum(step[:, _TILE - 1 :: _TILE].mean() for step in steps)
    return float((at_borders + 0.5) / (sum(step.mean() for step in steps) + 0.5))


def _luma(frame: Image.Image) -> Image.Image:
    return frame.convert("L") if frame.mode == "RGB" else _planes(frame)[0]


def _middle(frame: Image.Image, share: float) -> Image.Image:
    """The centre, with this share of each side. The crop keeps to JPEG's grid of blocks."""
    left, top = (int(side * max(1 - share, 0) / 2) // _TILE * _TILE for side in frame.size)
    return frame.crop((left, top, frame.width - left, frame.height - top))


def _rms(first: Image.Image, second: Image.Image) -> float:
    return float(np.mean(ImageStat.Stat(ImageChops.difference(first, second)).rms))


@kernel
def _tiles(first: Array, second: Array) -> tuple[Array, Array]:
    """For each tile: the peak of the blurred difference, and the lesser of the two contrasts.

    The blur is binomial, 1 4 6 4 1 each way, which is close to a Gaussian of one pixel.
    """
    height, width = first.shape
    shape = (height + _TILE - 1) // _TILE, (width + _TILE - 1) // _TILE
    peaks, contrasts = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    line, peak = np.zeros(width + 4, np.int32), np.empty(width, np.int32)
    inner = line[2:-2]
    for row in range(shape[0]):
        top, bottom = row * _TILE, min((row + 1) * _TILE, height)
        peak[:] = 0
        for y in range(top, bottom):
            inner[:] = 0
            for near in range(max(y - 2, 0), min(y + 3, height)):
                weight, a, b = (6, 4, 1)[abs(near - y)], first[near], second[near]
                for x in range(width):
                    inner[x] += weight * (np.int32(a[x]) - np.int32(b[x]))
            for x in range(width):
                total = line[x] + 4 * (line[x + 1] + line[x + 3]) + 6 * line[x + 2] + line[x + 4]
                peak[x] = max(peak[x], abs(total))
        for column in range(shape[1]):
            left, right = column * _TILE, min((column + 1) * _TILE, width)
            highest = high_a = high_b = 0
            low_a = low_b = 255
            for x in range(np.uint64(left), np.uint64(right)):
                highest = max(highest, peak[x])
                for y in range(np.uint64(max(top - 1, 0)), np.uint64(bottom)):
                    low_a, high_a = min(low_a, first[y, x]), max(high_a, first[y, x])
                    low_b, high_b = min(low_b, second[y, x]), max(high_b, second[y, x])
            peaks[row, column] = highest / 256
            contrasts[row, column] = min(high_a - low_a, high_b - low_b)
    return peaks, contrasts
