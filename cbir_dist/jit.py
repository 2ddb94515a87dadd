"""The one way that this package compiles a hot loop, and all its uses of Numba's private API.

Those are the disk cache, the `_nrt` option, `trailing_zeros` and the CPU's features.
tests/test_jit.py tests each, and pyproject.toml bounds Numba's version.
"""

import getpass
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

#: In a kernel, the position of an integer's lowest set bit.
first_bit = cast(Callable[[int], int], trailing_zeros)


class _Cache(FunctionCache):
    """Numba's cache prepares the whole compiler before it loads anything, which takes 0.2 s.

    Machine code needs only the runtime, and a miss prepares the compiler as usual. The caller
    holds Numba's global lock.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh = partial(rtsys.initialize, target_context)
        try:
            return super().load_overload(sig, target_context)
        finally:
            del target_context.refresh


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Compile with Numba: cached on disk, without the GIL, and with NumPy's division.

    With `allocates=False` the kernel cannot make arrays, and counts no references to those it has.
    """
    if function is None:
        return cast(Callable[[F], F], partial(kernel, **options))
    if not options.pop("allocates", True):
        options["_nrt"] = False
    compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:  # both the installation and the home folder are read-only
        config: Any = numba.config
        usual, config.CACHE_DIR = config.CACHE_DIR, _private_cache_folder()
        try:
            compiled._cache = _Cache(function)
        finally:
            config.CACHE_DIR = usual
    return cast(F, compiled)


def inline(function: F) -> F:
    """Make a function part of the kernels that call it. It may not allocate arrays."""
    return register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)


def cpu_features(context: Any) -> list[str]:
    """The features, such as "+avx2", of the CPU that an intrinsic is being compiled for."""
    return list(context.codegen().magic_tuple()[2].split(","))


@cache
def _private_cache_folder() -> str:
    """Numba runs what it finds in its cache, so nobody else may be able to write there."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir(), f"cbir-dist-kernels-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid == user and not status.st_mode & 0o077:
        return str(folder)
    return tempfile.mkdtemp(prefix="cbir-dist-kernels-")
