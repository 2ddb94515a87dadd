"""The text of rows is what the standard library would write for them one by one."""

import csv
import io
import json
import os
from datetime import UTC, date

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist import ImageTable
from cbir_dist.display.row_text import csv_chunks, json_chunks

TEXT = st.text(" a,\"'%s\\\r\n\t=+-@é\udce9", max_size=4)
UTF8 = TEXT.map(lambda text: text.replace("\udce9", "\x7f"))
KINDS = {
    pa.binary(): TEXT,
    pa.string(): UTF8,
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(),
    pa.timestamp("ms"): st.datetimes().map(lambda t: t.replace(microsecond=t.second % 2 * 5000)),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
    pa.list_(pa.string()): st.lists(UTF8, max_size=2),
}


def as_column(values, kind):
    return pa.array([os.fsencode(v) if isinstance(v, str) else v for v in values], kind)


def guarded(value):
    is_formula = isinstance(value, str) and value.lstrip(" ")[:1] in list("=+-@\t\r\n")
    return f"'{value}" if is_formula else value


@pytest.mark.parametrize("kind", KINDS, ids=str)
@settings(max_examples=25)
@given(st.data())
def test_any_rows(kind, data):
    names = ["=name", data.draw(UTF8) + "x"]
    values = data.draw(st.lists(st.none() | KINDS[kind], max_size=6))
    batch = pa.table([as_column(values, kind), as_column(values[::-1], kind)], names)
    rows = list(zip(values, values[::-1], strict=True)) * 2
    csv.writer(text := io.StringIO()).writerows(map(guarded, row) for row in [names, *rows])
    assert b"".join(csv_chunks(names, [batch] * 2)) == os.fsencode(text.getvalue())
    records = [dict(zip(names, row, strict=True)) for row in rows]
    lines = [json.dumps(record, default=lambda time: time.isoformat()) for record in records]
    assert b"".join(json_chunks(names, [batch] * 2)).decode().split("\n") == [*lines, ""]


def test_a_long_number_keeps_its_digits_beside_a_missing_one():
    metadata = [json.dumps({"post": 2**60 + 1, "day": "2024-01-31"}), None]
    rows = pa.table({"path": [b"/a", b"/\xff"], "metadata": metadata})
    table = ImageTable(rows, {"post": "int64", "day": "date32[day]"}, "", None)
    assert table.records() == [
        {"path": "/a", "post": 2**60 + 1, "day": date(2024, 1, 31)},
        {"path": os.fsdecode(b"/\xff"), "post": None, "day": None},
    ]
    assert table.to_pandas()["post"].dropna().tolist() == [2**60 + 1]
