"""What a process need not import. These savings rest on undocumented habits of Arrow and Numba."""

import subprocess
import sys


def test_the_spared_libraries_stay_unloaded_until_they_are_needed(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"a")
    script = """
import sys
from cbir_dist.startup import spare_imports
spare_imports()

import numba.np.arraymath
from cbir_dist.sources.folder import list_folder
from cbir_dist.storage.files import read_files
files = list_folder(sys.argv[1], [b""]).files
assert next(read_files([sys.argv[1] + "/a.jpg"], [1], None)).data == b"a"
assert not {"pandas", "scipy.linalg", "fsspec", "obstore"} & set(sys.modules)

import pyarrow, scipy.linalg
frame = files.to_pandas()
assert len(frame) == len(pyarrow.Table.from_pandas(frame)) == scipy.linalg.det([[1.0]]) == 1
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
