"""Our rules for Pillow, on our threads only.

Pillow keeps its size limit, its patience with truncated files and its warnings in process-wide
settings, and libtiff prints to stderr. An index must not depend on what a notebook set there, and
the notebook must not lose its settings. So each hook here acts only inside `isolated_pillow`, and
passes every other caller on unchanged.
"""

import ctypes
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from PIL import Image, ImageFile, _imaging

from cbir_dist.errors import BadImageError, CbirError
from cbir_dist.images.formats import check_size

_decoding = ContextVar("decoding", default=False)
_setup_lock = threading.Lock()
_truncation_lock = threading.Lock()
_hooks: list[object] = []
# tifffile logs each oddity of a file. We either cope with it or raise an error that names it.
logging.getLogger("tifffile").addFilter(lambda _: not _decoding.get())


@contextmanager
def isolated_pillow(kind: str) -> Iterator[None]:
    """Run Pillow quietly under our limits, and blame its errors on the file of this kind."""
    _install_hooks()
    with _refusing_truncation():
        token = _decoding.set(True)
        try:
            yield
        except (CbirError, MemoryError, ImportError):
            raise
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


class _MatchesWhileDecoding(type):
    def __subclasscheck__(cls, _: type) -> bool:
        return _decoding.get()


class _WhileDecodingWarning(Warning, metaclass=_MatchesWhileDecoding):
    """A category for a filter. `warnings.catch_warnings` would not be safe among threads."""


class _TrueUnlessDecoding:
    def __bool__(self) -> bool:
        return not _decoding.get()


@contextmanager
def _refusing_truncation() -> Iterator[None]:
    if not ImageFile.LOAD_TRUNCATED_IMAGES:
        yield
        return
    settings: Any = ImageFile
    with _truncation_lock:
        chosen = settings.LOAD_TRUNCATED_IMAGES
        settings.LOAD_TRUNCATED_IMAGES = _TrueUnlessDecoding()
        try:
            yield
        finally:
            settings.LOAD_TRUNCATED_IMAGES = chosen


def _install_hooks() -> None:
    with _setup_lock:
        if not _hooks:
            _hooks.extend([_hook_size_check(), _hook_libtiff_errors()])
        if not warnings.filters or warnings.filters[0][2] is not _WhileDecodingWarning:
            warnings.simplefilter("ignore", _WhileDecodingWarning)


def _hook_size_check() -> object:
    """Plugins make this check before they allocate, some while still opening the file."""
    pillows_check = Image._decompression_bomb_check

    def check(size: tuple[int, int], **options: Any) -> None:
        if _decoding.get():
            check_size(*size)
        else:
            pillows_check(size, **options)

    Image._decompression_bomb_check = check
    return check


def _hook_libtiff_errors() -> object:
    """Returns the callback, which must stay alive."""
    handler_type = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    libtiffs_handler = None

    def forward(*arguments: int) -> None:
        if libtiffs_handler and not _decoding.get():
            libtiffs_handler(*arguments)

    handler = handler_type(forward)
    with suppress(OSError, AttributeError):  # a statically linked libtiff cannot be reached
        set_handler = ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler
        set_handler.argtypes, set_handler.restype = [handler_type], handler_type
        libtiffs_handler = set_handler(handler)
    return handler
