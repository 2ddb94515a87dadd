"""Threads for work that runs in this process, with no cluster."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def thread_pool(threads: int, purpose: str = "work") -> ThreadPoolExecutor:
    """One shared pool of each size and purpose, so that a query does not pay for starting threads.

    A task must not wait for another in its own pool.
    """
    return _pool(threads, purpose, os.getpid())  # a forked child has none of its parent's threads


def map_on(pool: ThreadPoolExecutor, task: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """`map`, which leaves no task running after an error, while the caller cleans up."""
    futures = [pool.submit(task, *each) for each in zip(*arguments, strict=True)]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


@cache
def _pool(threads: int, purpose: str, _process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, f"cbir-{purpose}")
