"""Each use of Numba's private API. Run these before allowing a new release of it."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target

from cbir_dist.jit import cpu_features, first_bit, inline, kernel

SCRIPT = """
from cbir_dist.jit import kernel

@kernel
def double(value):
    return 2 * value

print(double(4), sum(double.stats.cache_hits.values()))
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
