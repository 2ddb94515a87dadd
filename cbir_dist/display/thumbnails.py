"""Small JPEGs of image files, decoded as the index saw them."""

import base64
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from cbir_dist.attributes.thumbnail import SIDE, working_pixels
from cbir_dist.attributes.thumbnail import jpeg_of_pixels as jpeg_of_pixels
from cbir_dist.errors import BadImageError
from cbir_dist.images.decode import decode
from cbir_dist.storage.files import ReadFailure
from cbir_dist.storage.protocol import FileContent
from cbir_dist.store.image_reader import ImageReader

_DECODERS = 4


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
    """A thumbnail for each location in `sizes`. Reads overlap each other and the decoding."""
    made: list[Future[Thumbnail]] = []
    waiting: deque[Future[Thumbnail]] = deque()
    with ThreadPoolExecutor(_DECODERS) as pool:
        for outcome in reader.read_many(list(sizes), list(sizes.values())):
            made.append(pool.submit(_thumbnail, outcome))
            waiting.append(made[-1])
            if len(waiting) > _DECODERS:  # or whole files would pile up in memory
                waiting.popleft().result()
    return {location: future.result() for location, future in zip(sizes, made, strict=True)}


def _thumbnail(outcome: FileContent | ReadFailure) -> Thumbnail:
    if isinstance(outcome, ReadFailure):
        return Thumbnail(None, outcome.reason)
    try:
        return Thumbnail(data_url(jpeg_of_file(outcome.data)))
    except BadImageError as error:
        return Thumbnail(None, str(error))
