"""Threads for work that runs in this process, with no cluster."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def thread_pool(threads: int) -> ThreadPoolExecutor:
    """One shared pool of each size, so that a query does not pay for starting threads."""
    return ThreadPoolExecutor(threads, "cbir")
