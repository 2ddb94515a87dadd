import os
import subprocess
import sys
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from cbir_dist.errors import UsageError
from cbir_dist.search.sql import filter_text, parse_filter
from cbir_dist.sources.catalogue import catalogue_files, load_catalogue
from cbir_dist.store.view import IMAGES


def passing(where, source):
    """The rows that pass, of a catalogue file or a dict of columns, whose text stays text."""
    if isinstance(source, dict):
        count = len(next(iter(source.values())))
        source = pa.table({"path": [f"/{row}.jpg" for row in range(count)]} | source)
    listing, types = catalogue_files(load_catalogue(source))
    rows = [
        {"id": i, "size": 10**i, "sha256": bytes(32), "path": r["path"], "metadata": r["metadata"]}
        for i, r in enumerate(listing.files.to_pylist())
    ]
    condition = parse_filter(filter_text(where), tuple(types.items()))
    return condition.passes(pa.Table.from_pylist(rows, IMAGES)).nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        *(
            (f"size > 5{rest}", "one SQL condition")
            for rest in (
                *(" MB", "MB", " AS big", ' "MB"', " 'MB'", " 000", ",000", ", width > 3", ";"),
                *("; SELECT 1", " LIMIT 1", " ORDER BY size", " FROM x", " WHERE true", " --3"),
                *(" /* MB */", " UNION SELECT true", ") OR (true", " GROUP BY 1", "\0 AND false"),
            )
        ),
        ("big: size > 5", "one SQL condition"),
        ("DISTINCT size > 5", "one SQL condition"),
        ("size", "size is not a condition"),
        ("n = 3 OR 4", "4 is not a condition"),
        ("NOT (size > 1 AND width)", "width is not a condition"),
        ("n > '4.6'", "whole numbers"),
        ("taken > '01/02/20'", "write one as '2024-01-31'"),
        ("taken > '2020-01-01 13:00+02:00'", "no zone"),
        ({"n": 3}, "not a dict"),
        (b"path = '\xff'", "not UTF-8"),
        ("path = '\udcff'", "not UTF-8"),
    ],
)
def test_a_filter_is_exactly_one_condition(where, message):
    with pytest.raises(UsageError, match=message) as raised:
        passing(where, {"n": [3, 5]})
    assert str(raised.value).isprintable()


@pytest.mark.parametrize(
    "where",
    [
        b"size > 5",
        "(size > 5)\n AND NOT n IN (3, -4)",
        "note = 'a; -- /* b'",
        "n = '5' AND (taken IS NULL OR taken > '2020-01-01 13:00')",
        "len(list_filter([n], lambda x: x > 4)) = 1",
        "n IN (SELECT 5)",
        "CASE WHEN n > 4 THEN true END",
    ],
)
def test_conditions_that_only_look_odd(where):
    assert passing(where, {"n": [3, 5], "note": ["", "a; -- /* b"]}) == [1]


def test_a_name_that_the_catalogue_shares_with_the_index(caplog):
    columns = {"Size": [42, 3], "rank": [1, 2], "image": ["a", "b"]}
    with pytest.raises(UsageError, match=r"write meta_Size for the cat.* image\.size for"):
        passing('"SIZE" > 5', columns)
    assert (
        "has a column Size, a name that is reserved; in results and filters it is meta_Size"
        in caplog.text
    )
    with pytest.raises(UsageError, match=r"write meta_rank for the catalogue's column\.$"):
        passing("rank = 1", columns)
    assert passing("meta_size > 5", columns) == [0]
    assert passing("image.size > 5 AND image <> 'size' AND width IS NULL", columns) == [1]
    with pytest.raises(UsageError, match="cannot tell the columns Tag and tag apart"):
        passing("tag = 1", {"Tag": [0], "tag": [1]})


@pytest.mark.parametrize(
    ("values", "where"),
    [
        (["9", "10", "#N/A"], "x > '9'"),
        (["9", "10.5", None], "x BETWEEN 10 AND 11"),
        (["007", "012"], "x > 7 AND x LIKE '0%'"),
        (["007", "7"], "x = '7'"),
        (["1e1", "+44"], "x IN (44, 45)"),
        (["2024-01-31", "2024-02-03", "n/a"], "x >= '2024-2-1'"),
        (["2024-01-31", "2024-02-03"], "x > DATE '2024-02-01' AND x LIKE '2024-%'"),
        (["2023-12-31", "2024-02-03"], "x >= '2024' AND x < '2024-03'"),
        (["2024-01-31T09:00", "2024-01-31 10:00:00"], "x > '2024-01-31 09:30'"),
        (["2024-01-31T12:00+09:00", "2024-01-31T04:00Z"], "x > '2024-01-31 04:30:00+01:00'"),
        (["unknown", "2024-02-03"], "x = '2024-02-03'"),
        (["09:30", "10:15"], "x > '10:00'"),
        (["31/01/2024", "03/02/2024"], "strptime(x, '%d/%m/%Y') >= '2024-02-01'"),
        (["31/01/2024", "03/02/2024"], "x = '03/02/2024'"),
        (["10", "9"], "x::TEXT > '5'"),
        (["1 cat", "zebra"], "x > 'm'"),
        (["cafe", "cafe\u0301"], "x = 'café' AND x IN ('café', 'thé')"),
        (["AB1", "AB3"], "x > 'AB2'"),
    ],
)
def test_text_is_compared_as_what_it_spells(values, where):
    assert passing(where, {"x": values}) == [1]


@pytest.mark.parametrize(
    ("value", "where"),
    [
        ("03/02/2024", "x >= '2024-02-01'"),
        ("03/02/2024", "x = '2024-02-03'"),
        ("03/02/2024", "x >= '01/02/2024'"),
        ("03/02/2024", "x >= '2024'"),
        ("03/02/2024", "coalesce(x, '') >= '2024-02'"),
        ("03/02/2024", "x < y"),
        ("3 Feb 2024", "x > '1 Feb 2024'"),
        ("3. Dezember 2024", "x > '2024-02-01'"),
        ("unknown", "x > '2024-02-01'"),
        ("1.200", "x > 100"),
        ("1.200", "x = 1"),
        ("1,200.50", "'100' < x"),
        ("$4", "x > '$10'"),
        ("5 kg", "x > '10 kg'"),
        ("9:30", "x > '10:00'"),
    ],
)
def test_other_spellings_are_refused_and_never_compared_as_text(value, where):
    with pytest.raises(UsageError, match=r"for '/1\.jpg'.*2024-01-31") as raised:
        passing(where, {"x": [None, value], "y": ["a", "b"]})
    assert repr(value) in str(raised.value)


def test_filters_on_a_spreadsheet_from_germany(tmp_path):
    file = tmp_path / "list.csv"
    file.write_text(
        "path;price;stock;added\na.jpg;59,90;1.200;31/01/2024\nb.jpg;14,50;3;03/02/2024"
    )
    assert passing("stock > 100 AND price = 59.9", file) == [0]
    assert passing("added >= '2024-02-01'", file) == [1]


def check_zoned_times():
    times = {"at": [datetime(2024, 1, 31, hour, tzinfo=UTC) for hour in (11, 20)]}
    for where in ("\"at\" > '2024-01-31 12:00'", "\"at\" > '2024-01-31 21:00:00+09:00'"):
        assert passing(where, times) == [1]
    assert passing('hour("at") = 20 AND "at"::DATE = \'2024-01-31\'', times) == [1]


def test_zoned_times_do_not_depend_on_the_machine():
    code = f"import runpy; runpy.run_path({__file__!r})['check_zoned_times']()"
    machine = {"TZ": "Asia/Tokyo", "LC_ALL": "th_TH.UTF-8"}  # Thailand counts years differently
    subprocess.run([sys.executable, "-c", code], env=os.environ | machine, check=True)


@pytest.mark.parametrize(
    "where",
    [
        "COLUMNS('^co') = 'red'",
        "image::VARCHAR LIKE '%red%'",
        "COLOUR.upper() = 'RED'",
        '"a""b" = 2',
    ],
)
def test_a_column_is_read_however_the_filter_refers_to_it(where):
    assert passing(where, {"colour": ["blue", "red"], 'a"b': [1, 2]}) == [1]
