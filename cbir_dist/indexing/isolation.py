"""Describing files in a child process, so that one that is fatal does not take its worker along."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from cbir_dist.cluster.local import start_module
from cbir_dist.errors import ClusterError
from cbir_dist.images.decode import memory_needed
from cbir_dist.indexing.compute import Described, Describer, Postponed, Wanted
from cbir_dist.indexing.context import TaskContext

CRASHES = "crashes the process that decodes it"
OUT_OF_MEMORY = Postponed("memory ran out, or its decoder was killed; give the workers more memory")
_TRIES = 2
#: A file that needs more than this share of the worker's memory is decoded in the child.
_MEMORY_SHARE = 0.25
#: A decoder can also crash because it was refused memory, but hardly on a file that needs less.
_LITTLE_MEMORY = 50_000_000


class _ChildDiedError(Exception):
    pass


class Isolated:
    """Like `Describer`, but huge files go to the child; or all of them, after a crash."""

    def __init__(self, context: TaskContext, memory_limit: int | None, all_files: bool) -> None:
        self._context, self._here = context, Describer(context)
        self._child: subprocess.Popen[bytes] | None = None
        self._status = 0
        memory = min(memory_limit or sys.maxsize, psutil.virtual_memory().available)
        self._most_bytes = -1 if all_files else _MEMORY_SHARE * memory

    def __call__(self, files: Sequence[Wanted]) -> list[Described | Postponed | str]:
        is_safe = [memory_needed(file.data) <= self._most_bytes for file in files]
        here = iter(self._here(list(compress(files, is_safe))))
        pairs = zip(files, is_safe, strict=True)
        return [next(here) if safe else self._describe(file) for file, safe in pairs]

    def flush(self) -> None:
        self._here.flush()

    def close(self) -> None:
        self._here.close()
        self._stop_child()

    def _stop_child(self) -> None:
        if self._child is not None:
            with suppress(OSError), self._child as child:
                child.kill()
            self._status, self._child = self._child.wait(), None

    def _describe(self, file: Wanted) -> Described | Postponed | str:
        for _ in range(_TRIES):
            if self._child is None:
                self._start()
            with suppress(_ChildDiedError):
                described: Described | Postponed | str = self._ask(file)
                return described
        crashed = -self._status in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
        return CRASHES if crashed and memory_needed(file.data) < _LITTLE_MEMORY else OUT_OF_MEMORY

    def _start(self) -> None:
        self._child = start_module(__name__, subprocess.PIPE)
        try:
            self._ask(self._context)
        except _ChildDiedError:
            raise ClusterError(
                "A descriptor crashes its process even on a plain image; "
                "give the workers more memory, or read their logs."
            ) from None

    def _ask(self, message: object) -> Any:
        assert self._child and self._child.stdin and self._child.stdout
        try:
            pickle.dump(message, self._child.stdin)
            self._child.stdin.flush()
            reply = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._stop_child()
            raise _ChildDiedError from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not mix with the replies
    with suppress(OSError):  # Linux then kills this process before the worker
        Path("/proc/self/oom_score_adj").write_text("1000")
    context = pickle.load(sys.stdin.buffer)
    describe = Describer(context)
    # No file is to blame if the descriptor cannot run at all.
    for spec in context.specs:
        describe.extract(spec, [(Described(32, 32, None, {}), np.full((32, 32, 3), 128, np.uint8))])
    describe.flush()
    reply: object = None
    with suppress(EOFError):
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            file = pickle.load(sys.stdin.buffer)
            try:
                (reply,) = describe([file])
                describe.flush()
            except MemoryError:
                reply = OUT_OF_MEMORY
            except Exception as error:
                reply = error


if __name__ == "__main__":
    _serve()
