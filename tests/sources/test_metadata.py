"""An update compares metadata as text, so its spelling must never change."""

import json
import math

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist.sources.metadata import metadata_json, storable

CELLS = {
    'a "b"\n': (st.text() | st.sampled_from(["null", "a\nb", "\u2028"]), pa.string()),
    "é": (st.floats(), pa.float64()),
    "count": (st.integers(-(2**63), 2**63 - 1), pa.int64()),
    "ok": (st.booleans(), pa.bool_()),
    "day": (st.dates(), pa.date32()),
    "sizes": (st.lists(st.none() | st.floats(), max_size=3), pa.list_(pa.float64())),
}
ROWS = st.fixed_dictionaries({name: st.none() | cells for name, (cells, _) in CELLS.items()})


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def reference(row):
    cells = {name: plain(value) for name, value in row.items() if plain(value) is not None}
    options = {"ensure_ascii": False, "separators": (",", ":"), "sort_keys": True, "default": str}
    return json.dumps(cells, **options) if cells else None


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(ROWS | st.just(dict.fromkeys(CELLS)), max_size=6))
def test_each_row_is_compact_json_of_its_filled_cells(rows):
    table = pa.Table.from_pylist(rows, pa.schema({n: kind for n, (_, kind) in CELLS.items()}))
    table = pa.table({name: storable(table[name]) for name in CELLS})
    assert metadata_json(table)[0].to_pylist() == list(map(reference, rows))
