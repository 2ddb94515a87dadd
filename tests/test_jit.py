"""Each use of Numba's private API. Run these before allowing a new release of it."""

import importlib
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from filelock import FileLock
from numba.core.registry import cpu_target

from cbir_dist import jit
from cbir_dist.jit import cpu_features, first_bit, inline, kernel

SCRIPT = """
from cbir_dist.jit import kernel

@kernel
def double(value):
    return 2 * value

print(double(4), sum(double.stats.cache_hits.values()))
"""
KERNELS = """
from cbir_dist.jit import kernel

@kernel
def first(value):
    return value + 1

@kernel
def second(value):
    return value + 2
"""


@pytest.mark.parametrize("writable", [True, False])
def test_a_second_process_compiles_nothing(tmp_path, writable):
    (tmp_path / "kernels.py").write_text(SCRIPT)
    if not writable:  # a file where Numba's folders would go stops even root
        (tmp_path / "__pycache__").touch()
    nowhere = str(tmp_path / "kernels.py")
    places = {
        "HOME": nowhere,
        "XDG_CACHE_HOME": nowhere,
        "NUMBA_CACHE_DIR": "",
        "TMPDIR": str(tmp_path),
    }
    command = [sys.executable, tmp_path / "kernels.py"]
    outputs = [
        subprocess.check_output(command, env=os.environ | places, text=True) for _ in range(2)
    ]
    assert outputs == ["8 0\n", "8 1\n"]
    assert any(tmp_path.glob("cbir-dist-kernels-*")) != writable


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Kernels that no process has compiled, and no warm-ups."""
    monkeypatch.setattr(jit, "_warm_ups", [])
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "pair.py").write_text(KERNELS)  # an installed package is named `kernels`
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("pair")
    del sys.modules["pair"]


def lock_of(compiled):
    """As another process would take it."""
    return FileLock(compiled._cache.lock_file, timeout=0, thread_local=False)


def test_a_waiting_process_warms_up_and_then_loads_what_the_other_compiled(module, tmp_path):
    script = "import pair, sys; sys.modules['cbir_dist.jit']._LOCK_SECONDS = 0; pair.first(1)"
    lock = lock_of(module.first)
    jit.warm_up(lambda: 1 / 0)
    jit.warm_up(lambda: (module.second(1), module.first(1), module.second(1.5)))

    @jit.warm_up
    def let_the_other_finish():
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, env=environment)
        lock.release()

    environment = os.environ | {"NUMBA_CACHE_DIR": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    with lock:
        assert module.first(1) == 2
    assert (len(module.first.stats.cache_hits), len(module.first.stats.cache_misses)) == (1, 0)
    assert module.second.signatures == [(numba.int64,)]  # that warm-up ended at the busy kernel


def test_a_kernel_that_nobody_else_compiles_runs_no_warm_up(module):
    jit.warm_up(lambda: module.second(1))
    assert (module.first(1), module.second.signatures) == (2, [])


def test_a_failed_compilation_frees_the_lock(module):
    with pytest.raises(numba.TypingError):
        module.first(None)
    with lock_of(module.first):
        assert not jit._compiling


def test_a_cache_that_cannot_be_locked_still_works(module):
    module.first._cache.lock_file.mkdir()
    assert module.first(1) == 2


def test_warm_ups_compile_the_signatures_of_real_use(photos, build, tmp_path):
    build(photos, tmp_path / "index")
    script = """
import gc, sys, numba, cbir_dist, cbir_dist.descriptors.fusion
from cbir_dist import jit

for warm_up in list(jit._warm_ups):
    warm_up()
kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]
ours = {k: k.signatures for k in kernels if k.signatures and "cbir_dist" in k.__module__}
cbir_dist.open_index(sys.argv[1]).query(sys.argv[2])
assert len(ours) > 20
print([k.__name__ for k, signatures in ours.items() if k.signatures != signatures])
"""
    command = [sys.executable, "-c", script, tmp_path / "index", photos / "red/000.jpg"]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_inlined_functions_and_first_bit():
    @inline
    def lowest(bits):
        return first_bit(bits)

    compiled = numba.njit(lambda bits: lowest(bits))
    assert list(map(compiled, [1, 12, -(2**63)])) == [0, 2, 63]


def test_a_kernel_that_counts_no_references_cannot_allocate():
    with pytest.raises(numba.NumbaError, match="NRT"):
        kernel(allocates=False)(lambda size: np.empty(size).size)(3)


def test_cpu_features_are_llvms():
    features = cpu_features(cpu_target.target_context)
    assert features and all(feature[:1] in "+-" for feature in features)
