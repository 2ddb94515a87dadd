"""The ranges of paths that the diff works through."""

import random

import pyarrow as pa
import pytest

from cbir_dist.indexing import ranges
from cbir_dist.indexing.ranges import Extent, by_range, cut, extent_of


def pieces_of(paths, size, step):
    tables = [pa.table({"path": paths[i : i + size]}) for i in range(0, len(paths), size)]
    tables = [table.append_column("key", pa.nulls(len(table))) for table in tables]
    return [(table, extent_of(table["path"], step)) for table in tables]


@pytest.mark.parametrize("seed", range(20))
def test_every_row_reaches_exactly_one_range(monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(ranges, "ROWS_PER_RANGE", chance.choice([1, 7, 50]))
    paths = [bytes(chance.choices(b"/a\x7f\x80\xff", k=chance.randint(1, 4))) for _ in range(120)]
    pieces = pieces_of(sorted(paths) if seed % 2 else paths, chance.randint(1, 60), 3)
    extents = [extent for _, extent in pieces]
    cuts = cut(extents[::2], extents[1::3])
    found = [
        sorted(path for table in tables for path in paths_in.rows_of(table)["path"].to_pylist())
        for paths_in, tables in zip(cuts, by_range(cuts, pieces), strict=True)
    ]
    assert [path for part in found for path in part] == sorted(paths)


def test_a_shuffled_folder_is_cut_evenly(monkeypatch):
    monkeypatch.setattr(ranges, "ROWS_PER_RANGE", 2000)
    paths = random.Random(0).sample([b"%05d" % n for n in range(20_000)], 20_000)
    [(table, extent)] = pieces_of(paths, len(paths), ranges.sample_step())
    sizes = [len(paths_in.rows_of(table)) for paths_in in cut([extent], [])]
    assert len(sizes) == 10
    assert max(sizes) < 2500


@pytest.mark.parametrize("listed", [True, False])
def test_the_work_for_a_hundred_million_rows_grows_with_the_segments(listed):
    names = [(b"%09d" % n, b"%09d" % (n + 7999)) for n in range(0, 100_000_000, 8000)]
    extents = [Extent(8000, first, last, [first]) for first, last in names]
    cuts = cut(extents if listed else [], extents)
    met = by_range(cuts, enumerate(extents))
    assert len(cuts) == 500
    assert {len(segments) for segments in met} == {25}
