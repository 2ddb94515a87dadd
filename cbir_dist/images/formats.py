"""Which files are decoded, and up to what size. Importing this loads no image library."""

from functools import cache

from cbir_dist.errors import BadImageError
from cbir_dist.storage import protocol

#: Extensions choose the files to read. Their content chooses the decoder.
EXTENSIONS: frozenset[str] = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
        *(".png", ".apng", ".gif", ".webp", ".tif", ".tiff", ".bmp"),
        *(".avif", ".heic", ".heif", ".hif"),
    }
)
#: Above a 200-megapixel phone photo (16,320 x 12,240) and stitched panoramas.
MAX_PIXELS = 256_000_000
#: Decoders spend memory on each row and column, however thin the image.
MAX_SIDE = 1_000_000
MAX_BYTES = protocol.MAX_BYTES
#: A TIFF may have any number of bands, so its pixels alone do not bound the work.
MAX_SAMPLE_BYTES = 4 << 30

#: Raise it when any file's pixels change: see `revisions`. Every shard is then read again.
REVISION = 2
#: Raise it when a refused file may now be decoded.
_RETRY = 1
_LIBRARIES = ("pillow", "pillow-heif", "simplejpeg", "tifffile", "imagecodecs")


@cache
def decoder_version() -> str:
    """Changes with the decoder or its libraries, so that skipped files get another try."""
    from importlib.metadata import PackageNotFoundError, version

    parts = [f"{REVISION}.{_RETRY}"]
    for library in _LIBRARIES:
        try:
            parts.append(f"{library}={version(library)}")
        except PackageNotFoundError:
            parts.append(f"{library}=none")
    return " ".join(parts)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise BadImageError(
            f"too large: {width}x{height} pixels, and the limits are {MAX_PIXELS:,} in all "
            f"and {MAX_SIDE:,} a side"
        )
