from types import SimpleNamespace

import cbir_dist
from cbir_dist.indexing.compact import choose_groups
from cbir_dist.indexing.diff import MAX_PARTITION_ROWS
from tests.indexing.support import files_in, head, ranking, rows_in
from tests.support import write_collection, write_image


def segment(live_rows, deleted_rows=0, source="a"):
    rows = live_rows + deleted_rows
    return SimpleNamespace(**locals(), first_path=b"")


def test_small_updates_are_merged(index, photos, tmp_path, build, update, spy):
    (photos / "bad.jpg").touch()
    for seed in range(100, 112):
        write_image(photos / f"{seed}.jpg", seed)
        update(index, refit="never")
    assert len(head(index).segments) <= 3 + 5
    assert (len(spy.read), rows_in(index)) == (
        13,
        [r for r in files_in(photos) if "bad" not in r[0][-7:]],
    )
    assert [row["path"] for row in cbir_dist.open_index(index).skipped()] == [f"{photos}/bad.jpg"]
    assert update(index, refit="now").read == 0
    build(photos, tmp_path / "fresh")
    assert ranking(index) == ranking(tmp_path / "fresh")


def test_deleted_rows_are_dropped_once_they_pass_a_share(index, photos, update):
    before = ranking(index)
    for name, rows in [("000.jpg", 24), ("003.jpg", 22)]:
        (photos / "red" / name).unlink()
        update(index, refit="never")
        assert sum(segment.rows for segment in head(index).segments) == rows
        before = [hit for hit in before if not hit[0].endswith(name)]
        assert ranking(index) == before


def test_sources_are_merged_apart(photos, tmp_path, build, update):
    more, index = write_collection(tmp_path / "more", 8, first_seed=100), tmp_path / "index"
    build([photos, more], index, partition_size=2)
    update(index, refit="now")
    assert sorted(segment.rows for segment in head(index).segments) == [8, 24]
    assert rows_in(index) == files_in(photos, more)


def test_full_segments_are_left_alone_and_merged_ones_stay_within_the_limit():
    full, small = [segment(MAX_PARTITION_ROWS) for _ in range(9)], [segment(2000) for _ in range(9)]
    sparse = segment(5000, deleted_rows=3000, source="b")
    groups = list(choose_groups([*full, *small, sparse]))
    assert [[s.live_rows for s in group] for group in groups] == [[2000] * 4, [2000] * 4, [5000]]


def test_many_updates_leave_few_segments_and_rewrite_each_row_a_few_times():
    segments, rewritten, updates = [], 0, 3000
    for _ in range(updates):
        for group in list(choose_groups(segments)):
            rows = sum(member.live_rows for member in group)
            segments = [s for s in segments if all(s is not member for member in group)]
            segments.append(segment(rows))
            rewritten += rows
        segments.append(segment(1))
        assert len(segments) <= 20
    assert sum(s.live_rows for s in segments) == updates
    assert rewritten <= 6 * updates
