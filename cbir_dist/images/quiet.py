"""Keep decoders from printing, in the processes that this package owns."""

import ctypes
import warnings
from contextlib import suppress
from importlib.util import find_spec


def silence_decoders() -> None:
    """Drop Pillow's warnings and libtiff's messages, which name no file, for the whole process.

    Only the command and its local workers call this. A bad file's reason is recorded anyway.
    """
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # Pillow has no setting for libtiff, but its compiled part is linked to it.
    if (compiled := find_spec("PIL._imaging")) is not None:
        with suppress(OSError, AttributeError):  # a statically linked libtiff cannot be reached
            ctypes.CDLL(compiled.origin).TIFFSetErrorHandler(None)
