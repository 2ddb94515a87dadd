"""Small JPEGs of image files, as the index stores them or decoded as it saw them."""

import base64
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from cbir_dist.attributes.thumbnail import SIDE, jpeg_of_pixels, working_pixels
from cbir_dist.errors import BadImageError, DamagedIndexError
from cbir_dist.images.decode import decode
from cbir_dist.storage.files import ReadFailure
from cbir_dist.storage.protocol import FileContent
from cbir_dist.store.image_reader import ImageReader
from cbir_dist.store.thumbnail_reader import ThumbnailReader

_DECODERS, _READERS = 4, 16


@dataclass(frozen=True)
class Thumbnail:
    """A data URL, or else why there is none."""

    url: str | None
    problem: str | None = None


def jpeg_of_file(data: bytes, side: int = SIDE) -> bytes:
    return jpeg_of_pixels(decode(data, working_pixels(side)).pixels, side)


def data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def read_thumbnails(sizes: Mapping[str, int | None], reader: ImageReader) -> dict[str, Thumbnail]:
    """A thumbnail for each location in `sizes`: the stored one if there is one, or else a new one.

    A location with no size is a query's. Its file may have changed since it was indexed, so the
    stored thumbnail serves only if the file cannot be used.
    """
    found = _stored([place for place, size in sizes.items() if size is not None], reader)
    made = _made({place: size for place, size in sizes.items() if place not in found}, reader)
    return found | made | _stored([p for p in made if sizes[p] is None and not made[p].url], reader)


def _stored(locations: Iterable[str], reader: ImageReader) -> dict[str, Thumbnail]:
    if not isinstance(reader, ThumbnailReader):
        return {}
    with ThreadPoolExecutor(_READERS) as pool:
        reads = {
            location: pool.submit(partition.thumbnail, row)
            for location, (partition, row) in reader.places(locations).items()
        }
    found = {}
    for location, read in reads.items():
        with suppress(DamagedIndexError):  # the original may still serve
            found[location] = Thumbnail(data_url(read.result()))
    return found


def _made(sizes: Mapping[str, int | None], reader: ImageReader) -> dict[str, Thumbnail]:
    """Reads overlap each other and the decoding."""
    made: list[Future[Thumbnail]] = []
    with ThreadPoolExecutor(_DECODERS) as pool:
        for outcome in reader.read_many(list(sizes), list(sizes.values())):
            made.append(pool.submit(_thumbnail, outcome))
            if len(made) > _DECODERS:  # wait, or whole files would pile up in memory
                made[-1 - _DECODERS].result()
    return {location: future.result() for location, future in zip(sizes, made, strict=True)}


def _thumbnail(outcome: FileContent | ReadFailure) -> Thumbnail:
    if isinstance(outcome, ReadFailure):
        return Thumbnail(None, outcome.reason)
    try:
        return Thumbnail(data_url(jpeg_of_file(outcome.data)))
    except BadImageError as error:
        return Thumbnail(None, str(error))
