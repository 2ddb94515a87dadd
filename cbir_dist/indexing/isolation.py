"""Describing files one at a time in a child process, to find the one that kills workers."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cbir_dist.cluster.local import start_module
from cbir_dist.errors import ClusterError
from cbir_dist.indexing.describe import Described, describe_files
from cbir_dist.indexing.job import Job

CRASHES = "crashes the process that decodes it, or exhausts its memory"
_TRIES = 2  # a child can also be killed from outside


class _ChildDiedError(Exception):
    pass


class Isolated:
    """Like `describe_files`, but a crash costs one child and is blamed on one file."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._child: subprocess.Popen[bytes] | None = None

    def __call__(self, files: Sequence[bytes]) -> list[Described | str]:
        return [self._describe(data) for data in files]

    def close(self) -> None:
        if self._child is not None:
            with suppress(OSError), self._child as child:
                child.kill()
            self._child = None

    def _describe(self, data: bytes) -> Described | str:
        for _ in range(_TRIES):
            if self._child is None:
                self._start()
            with suppress(_ChildDiedError):
                described: Described | str = self._ask(data)
                return described
        return CRASHES

    def _start(self) -> None:
        self._child = start_module(__name__, subprocess.PIPE)
        try:
            self._ask(self._job)
        except _ChildDiedError:
            raise ClusterError(
                f"{self._job.descriptor.name} crashes its process even on a plain image; "
                "give the workers more memory, or read their logs."
            ) from None

    def _ask(self, message: object) -> Any:
        assert self._child and self._child.stdin and self._child.stdout
        try:
            pickle.dump(message, self._child.stdin)
            self._child.stdin.flush()
            reply = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise _ChildDiedError from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not mix with the replies
    job = pickle.load(sys.stdin.buffer)
    # No file is to blame if the descriptor cannot run at all.
    job.extractor()([np.full((32, 32, 3), 128, np.uint8)])
    reply: object = None
    with suppress(EOFError):
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            data = pickle.load(sys.stdin.buffer)
            try:
                (reply,) = describe_files(job, [data])
            except MemoryError:
                reply = CRASHES
            except Exception as error:
                reply = error


if __name__ == "__main__":
    _serve()
