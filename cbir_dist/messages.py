"""Where progress is printed, and the notice that kernels are being compiled."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

#: Dask workers announce on this event topic that they compile.
COMPILING_TOPIC = "cbir-compiling"
#: Set this environment variable to 0 for no notice.
NOTICE_VARIABLE = "CBIR_COMPILE_NOTICE"
_NOTICE = "Compiling for this CPU. Later runs reuse the result, and start sooner."

_is_quiet = ContextVar("is_quiet", default=False)
_said = threading.Lock()


def in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def progress_stream() -> TextIO:
    """Stderr, except in a notebook, which would show that as an error."""
    return sys.stdout if in_notebook() else sys.stderr


@contextmanager
def quiet() -> Iterator[None]:
    """No notice of what this thread compiles."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def say_compiling() -> None:
    """Tell the user, once in a process. A Dask worker tells its clients instead."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError, AttributeError):  # not in a task, or Dask is still being imported
            distributed.get_worker().log_event(COMPILING_TOPIC, None)
            return
    is_wanted = not _is_quiet.get() and os.environ.get(NOTICE_VARIABLE) != "0"
    if is_wanted and _said.acquire(blocking=False) and (stream := progress_stream()):
        with suppress(OSError, ValueError):  # a closed stream must not stop a kernel
            print(_NOTICE, file=stream, flush=True)
