"""What image libraries raise and print about a file, turned into one short reason."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from PIL import Image

from cbir_dist.errors import BadImageError, CbirError

_decoding = ContextVar("decoding", default=False)
# tifffile logs each oddity of a file. We either cope with it or raise an error that names it.
logging.getLogger("tifffile").addFilter(lambda _: not _decoding.get())


@contextmanager
def blaming_the_file(kind: str) -> Iterator[None]:
    """Raise a library's errors as a `BadImageError` about a file of this format."""
    token = _decoding.set(True)
    try:
        yield
    except (CbirError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError:
        raise BadImageError(f"too large: this {kind} is past Pillow's MAX_IMAGE_PIXELS") from None
    except Exception as error:  # parsers of broken files raise nearly every type
        if "could not import name" in str(error):  # how imagecodecs says that it is broken
            raise ImportError(str(error)) from error
        raise BadImageError(_reason(kind, error)) from error
    finally:
        _decoding.reset(token)


def _reason(kind: str, error: Exception) -> str:
    detail = " ".join(str(error).split())[:100] or type(error).__name__
    if isinstance(error, EOFError) or any(
        sign in detail.lower() for sign in ("truncated", "end of file", "not enough")
    ):
        return f"truncated {kind}"
    return f"damaged or unsupported {kind}: {detail}"
