"""Which files are decoded, and up to what size. Importing this loads no image library."""

from functools import cache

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
MAX_BYTES = 1 << 30

#: Raise it when a file that was refused may now be decoded.
_REVISION = 1
_LIBRARIES = ("pillow", "pi-heif", "simplejpeg")


@cache
def decoder_version() -> str:
    """Changes with the decoder or its libraries, so that skipped files get another try."""
    from importlib.metadata import PackageNotFoundError, version

    parts = [str(_REVISION)]
    for library in _LIBRARIES:
        try:
            parts.append(f"{library}={version(library)}")
        except PackageNotFoundError:
            parts.append(f"{library}=none")
    return " ".join(parts)
