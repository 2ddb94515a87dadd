"""Kernels compile once for an installation."""

import os
import subprocess
import sys

import pytest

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
