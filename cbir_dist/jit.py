"""The one way that this package compiles a hot loop, and all its uses of Numba's private API.

Those are the disk cache, the compiler's lock, the `_nrt` option, `trailing_zeros` and the CPU's
features. tests/test_jit.py tests each, and pyproject.toml bounds Numba's version.

Processes that share a cache share the compiling. Each kernel has a lock file, so one process
compiles it and the others load it. Meanwhile they compile kernels that come later: see `warm_up`.
"""

import getpass
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime.nrt import rtsys
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable

from cbir_dist.messages import say_compiling

F = TypeVar("F", bound=Callable[..., Any])

#: In a kernel, the position of an integer's lowest set bit.
first_bit = cast(Callable[[int], int], trailing_zeros)

#: After so long, the process that has a kernel's lock is taken to be stuck.
_LOCK_SECONDS = 30.0

# These three change only under Numba's global lock, or by appending.
#: The warm-ups that this process has not tried yet, in order.
_warm_ups: list[Callable[[], object]] = []
#: The kernels being compiled here; each is called by the one before.
_compiling: list[Any] = []
_is_warming_up = False


class _NotCachedError(Exception):
    pass


class _Cache(FunctionCache):
    """Numba's cache prepares the whole compiler before it loads anything, which takes 0.2 s.

    Machine code needs only the runtime, and a miss prepares the compiler as usual. The caller
    holds Numba's global lock.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh = partial(rtsys.initialize, target_context)
        try:
            loaded = super().load_overload(sig, target_context)
        finally:
            del target_context.refresh
        if loaded is None and self not in _compiling:
            raise _NotCachedError
        return loaded

    @property
    def lock_file(self) -> Path:
        return Path(self.cache_path, f"{self._impl.filename_base}.lock")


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
    options["no_cfunc_wrapper"] = True  # nothing calls a kernel through a C pointer
    compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compiled.compile = partial(_load_or_compile, compiled)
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


def warm_up(function: F) -> F:
    """Register a function that calls kernels on made-up input, with the types of real use.

    A process calls it when it would otherwise wait for another to compile. It only saves time:
    kernels that no warm-up reaches are compiled when they are first needed.
    """
    _warm_ups.append(function)
    return function


def cpu_features(context: Any) -> list[str]:
    """The features, such as "+avx2", of the CPU that an intrinsic is being compiled for."""
    return list(context.codegen().magic_tuple()[2].split(","))


def _load_or_compile(compiled: Any, signature: Any) -> Any:
    # With the file's lock taken first, two threads could each wait for the other's lock.
    with global_compiler_lock:
        with suppress(_NotCachedError):
            return type(compiled).compile(compiled, signature)
        say_compiling()
        with _locked(compiled._cache.lock_file):
            _compiling.append(compiled._cache)
            try:
                return type(compiled).compile(compiled, signature)
            finally:
                _compiling.pop()


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Hold a kernel's lock if it can be had. Without it, the kernel is merely compiled twice."""
    from filelock import FileLock, Timeout

    lock = FileLock(file)

    def acquired(seconds: float) -> bool:
        try:
            stack.enter_context(lock.acquire(seconds, poll_interval=0.02))
        except Timeout:
            return False
        except (OSError, NotImplementedError):  # a file system without locks
            pass
        return True

    with ExitStack() as stack:
        while not acquired(0):
            if _is_warming_up and not _compiling:
                raise Timeout(str(file))  # leave the rest of this warm-up to the lock's holder
            if _compiling or not _warm_ups:
                acquired(_LOCK_SECONDS)
                break
            _run_warm_up()
        yield


def _run_warm_up() -> None:
    global _is_warming_up
    _is_warming_up = True
    try:
        with suppress(Exception):  # or it would pass for a fault of the caller's input
            _warm_ups.pop(0)()
    finally:
        _is_warming_up = False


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
