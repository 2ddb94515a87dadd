import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist.columns import column

KINDS = [
    (pa.string(), st.text("aé\0😀")),
    (pa.binary(), st.binary()),
    (pa.bool_(), st.booleans()),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.uint8(), st.integers(0, 255)),
    (pa.float32(), st.floats(width=32, allow_nan=False)),
    (pa.timestamp("s"), st.integers(0, 2**31)),
]


@pytest.mark.parametrize(("kind", "values"), KINDS, ids=[str(kind) for kind, _ in KINDS])
@settings(max_examples=25)
@given(st.data())
def test_equals_pyarrow(kind, values, drawn):
    items = drawn.draw(st.lists(st.none() | values))
    made = column(items, kind)
    made.validate(full=True)
    assert made.equals(pa.array(items, kind))


def test_takes_strided_arrays():
    assert column(np.arange(6)[::2], pa.int32()).to_pylist() == [0, 2, 4]


def test_listing_and_reading_a_folder_load_no_heavy_library(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"a")
    script = """
import sys
from cbir_dist.sources.folder import list_folder
from cbir_dist.storage.files import read_files
assert len(list_folder(sys.argv[1], [b""]).files) == 1
assert next(read_files([sys.argv[1] + "/a.jpg"], [1], None)).data == b"a"
assert not {"pandas", "fsspec", "obstore"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
