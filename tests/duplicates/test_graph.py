import os
import shutil

import numpy as np
import pytest

from cbir_dist.analysis.duplicates import DEFAULT_THRESHOLD, find_duplicates, graph, passes
from cbir_dist.analysis.duplicates.distance import distances
from cbir_dist.analysis.duplicates.signature_keys import keys_of
from cbir_dist.errors import UsageError
from cbir_dist.store import Store, View
from tests.duplicates.samples import EDITS, scene, signatures_of, view_of


def brief(table, *columns):
    return [
        (row["group"], os.fsdecode(row["path"]).rpartition("/")[2], *map(row.get, columns))
        for row in table.to_pylist()
    ]


def fade(count):
    """Signatures that go from one scene to another in small steps."""
    first, last = signatures_of([scene(0), scene(1)])
    return np.linspace(first, last, count).round().astype(np.uint8)


def test_exact_and_near_copies_are_grouped_under_the_largest(client, indexed, tmp_path):
    large = scene(0, (288, 192))
    small = large.resize((192, 128))
    images = {f"{name}.jpg": edit(small) for name, edit in EDITS.items()}
    images |= {"x.png": large, "y.png": large, "a.png": scene(1), "b.png": scene(1)}
    view = indexed("photos", images | {"alone.png": scene(2)})
    table = find_duplicates(client, view, spare="all")
    rows = brief(table, "keep", "kind")
    assert rows[:4] == [
        (1, "a.png", True, "exact"),
        (1, "b.png", False, "exact"),
        (2, "x.png", True, "near"),
        (2, "y.png", False, "exact"),
    ]
    assert sorted(rows[4:]) == [(2, f"{name}.jpg", False, "near") for name in sorted(EDITS)]
    assert table["distance"].to_pylist()[:4] == [0] * 4
    assert all(0 < length <= DEFAULT_THRESHOLD for length in table["distance"].to_pylist()[4:])
    (stored,) = view.partitions[0].table().slice(0, 1).to_pylist()
    assert " ".join(table.column_names[5:]) == "id width height size reason copy_of metadata"
    assert all(
        table[name][0].as_py() == stored[name] for name in ["path", *table.column_names[5:9]]
    )
    assert len(find_duplicates(client, view, threshold=0)) == 4

    (tmp_path / "photos" / "a.png").unlink()
    table = find_duplicates(client, indexed("photos", {}), spare="all")
    assert brief(table, "keep", "kind") == [(1, *row[1:]) for row in rows[2:]]
    table = find_duplicates(client, indexed("photos", {}))
    spare = [name for _, name, keep in brief(table, "keep") if not keep]
    assert sorted(spare) == ["recompressed.jpg", "resized.jpg", "y.png"]


def test_the_earliest_preferred_folder_overrides_the_rule(client, indexed, tmp_path):
    sizes = {"raw_old/a.png": 1, "raw/b.png": 2, "web/c.png": 3}
    view = indexed("p", {path: scene(0).resize((192 // n, 128 // n)) for path, n in sizes.items()})
    raw, web = tmp_path / "p" / "raw", tmp_path / "p" / "web"
    for prefer, kept in [((), "a"), (raw, "b"), ([web, raw], "c"), (str(web / "c.png"), "c")]:
        rows = brief(find_duplicates(client, view, prefer=prefer, spare="all"), "keep")
        assert [row for row in rows if row[2]] == [(1, f"{kept}.png", True)]
    with pytest.raises(UsageError, match=r"No indexed image is under .*/wbe"):
        find_duplicates(client, view, prefer=[raw, tmp_path / "p" / "wbe"])


def test_of_equal_files_the_one_with_the_plain_name_is_kept(client, indexed):
    view = indexed("p", dict.fromkeys(["a (1).png", "a - Copy.png", "z/a.png"], scene(0)))
    assert [row[1] for row in brief(find_duplicates(client, view), "keep") if row[2]] == ["a.png"]


def test_against_reports_only_groups_that_span_both(client, indexed):
    train = indexed("train", {"a.png": scene(0), "b.png": scene(1), "c.jpg": scene(1)})
    test = indexed("test", {"d.png": EDITS["cropped"](scene(0)), "e.png": scene(2)})
    assert brief(find_duplicates(client, test, train, spare="all"), "keep", "index", "id") == [
        (1, "a.png", True, "against", 0),
        (1, "d.png", False, "this", 0),
    ]


def test_a_group_within_one_index_does_not_hide_a_leak(client, tmp_path):
    frames = fade(60)
    reach = len(find_first_group(client, view_of(tmp_path / "all", frames))) - 1
    train = view_of(tmp_path / "a", frames[[0, reach]])
    test = view_of(tmp_path / "b", frames[[reach + 3]])
    assert brief(find_duplicates(client, train, test), "index") == [
        (1, "00000001", "this"),
        (1, "00000000", "against"),
    ]


def find_first_group(client, view):
    return [row for row in brief(find_duplicates(client, view)) if row[0] == 1]


def test_the_kept_file_is_never_offered_for_deletion_under_another_name(client, indexed, tmp_path):
    view = indexed("photos", {"b.png": scene(0)})
    assert find_duplicates(client, view, view)["keep"].to_pylist() == [True, True]
    (tmp_path / "photos" / "a.png").symlink_to("b.png")
    shutil.copy(tmp_path / "photos" / "b.png", tmp_path / "photos" / os.fsdecode(b"c\xff.png"))
    table = find_duplicates(client, indexed("photos", {}), prefer=tmp_path / "photos")
    assert [row[2] for row in brief(table, "keep")] == [True, True, False]


def test_a_slow_change_does_not_chain(client, tmp_path):
    frames = fade(200)
    table = find_duplicates(client, view_of(tmp_path, frames))
    ids, groups = table["id"].to_numpy(), table["group"].to_numpy()
    kept = ids[np.diff(groups, prepend=0) > 0][groups - 1]
    lengths = distances(frames, keys_of(frames), np.stack([kept, ids], axis=1))
    assert len(table) > 190 and groups.max() > 3
    assert lengths.max() <= DEFAULT_THRESHOLD
    assert table["distance"].to_numpy() == pytest.approx(lengths, abs=1e-4)


def test_a_crowd_of_near_and_exact_copies_is_one_group(client, tmp_path):
    noise = np.random.default_rng(0).integers(0, 2, (3000, 704), np.uint8)
    noise[:1000] = 0
    table = find_duplicates(client, view_of(tmp_path, signatures_of([scene(0)]) + noise))
    assert table["group"].to_pylist() == [1] * 3000


def test_results_do_not_depend_on_partitions_or_tasks(client, tmp_path, monkeypatch):
    edited = [edit(scene(seed)) for seed in range(10) for edit in EDITS.values()]
    signatures = np.random.default_rng(0).permutation([*signatures_of(edited), *fade(100)])
    whole = find_duplicates(client, view_of(tmp_path, signatures))
    monkeypatch.setattr(graph, "ROWS_PER_TASK", 30)
    monkeypatch.setattr(passes, "_MAX_TASKS_FOR_ONE_SHARD", 1)
    assert len(whole) > 150
    assert find_duplicates(client, view_of(tmp_path, signatures, per_segment=17)).equals(whole)


def test_many_shards_give_the_groups_of_one(client, tmp_path, monkeypatch):
    edited = [edit(scene(seed)) for seed in range(10) for edit in EDITS.values()]
    plain = np.full((3, 704), 128, np.uint8)
    signatures = np.random.default_rng(0).permutation([*signatures_of(edited + edited[:9]), *plain])
    view, other = view_of(tmp_path, signatures, per_segment=17), view_of(tmp_path, signatures[:4])
    whole, leaks = find_duplicates(client, view), find_duplicates(client, view, other)
    assert whole["group"][-1].as_py() == 11 and 0 < len(leaks) < len(whole)
    monkeypatch.setattr(graph, "ROWS_PER_SHARD", 26)
    monkeypatch.setattr(graph, "ROWS_PER_TASK", 30)
    assert find_duplicates(client, view).equals(whole)
    assert find_duplicates(client, view, other).equals(leaks)


def test_shards_may_be_empty(client, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "ROWS_PER_SHARD", 2)
    table = find_duplicates(client, view_of(tmp_path, np.full((3, 704), 128, np.uint8)))
    assert table["group"].to_pylist() == [1] * 3


@pytest.mark.parametrize("count", [0, 1, 3])
def test_no_copies_give_an_empty_table(client, tmp_path, count):
    signatures = signatures_of(map(scene, range(3)))[:count]
    table = find_duplicates(client, view_of(tmp_path, signatures))
    assert (len(table), table.column_names[:2]) == (0, ["group", "path"])


@pytest.mark.parametrize("threshold", [-0.1, 10, float("nan"), "0.2", [0.2]])
def test_a_threshold_must_be_a_number_from_0_to_1(client, tmp_path, threshold):
    with pytest.raises(UsageError, match="from 0 to 1"):
        find_duplicates(client, view_of(tmp_path, fade(2)), threshold=threshold)


def test_a_file_edited_between_two_indexes_is_not_its_own_spare(client, indexed, build, tmp_path):
    before = indexed("photos", {"a.png": scene(0, (288, 192))})
    scene(0, (288, 192)).resize((192, 128)).save(tmp_path / "photos" / "a.png")
    build(tmp_path / "photos", tmp_path / "after")
    table = find_duplicates(client, View.open(Store.at(tmp_path / "after")), before)
    assert brief(table, "keep") == [(1, "a.png", True)] * 2
