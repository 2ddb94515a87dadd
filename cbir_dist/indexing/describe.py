"""File bytes to what a row stores of an image."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from cbir_dist.arrays import Array
from cbir_dist.errors import BadImageError
from cbir_dist.images.decode import DecodedImage, decode
from cbir_dist.images.signature import signature
from cbir_dist.indexing.job import Job


class Described(NamedTuple):
    width: int
    height: int
    taken: datetime | None
    features: Array
    signature: Array


class Postponed(NamedTuple):
    """The file may be sound, so it gets no row and the next run tries again."""

    reason: str


def describe_files(job: Job, files: Sequence[bytes]) -> list[Described | str]:
    """For each file, its description or the reason to skip it."""
    working_pixels = job.descriptor.working_pixels
    decoded = [_decode(data, working_pixels) for data in files]
    pixels = [image.pixels for image in decoded if isinstance(image, DecodedImage)]
    features = iter(job.extractor()(pixels) if pixels else ())
    return [
        Described(image.width, image.height, image.taken, next(features), signature(image.pixels))
        if isinstance(image, DecodedImage)
        else image
        for image in decoded
    ]


def _decode(data: bytes, working_pixels: int) -> DecodedImage | str:
    try:
        return decode(data, working_pixels)
    except BadImageError as error:
        return str(error)
