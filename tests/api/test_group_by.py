"""`group_by` against the first hit of each group in a full ranking."""

import numpy as np
import pandas as pd
import pytest

import cbir_dist
from cbir_dist.errors import UsageError
from cbir_dist.search import group_by

RANDOM = np.random.default_rng(3)
PRODUCT = np.minimum(RANDOM.geometric(0.25, 400), 15)  # a few large groups, and many small
#: Each product's images lie together, and rounding makes ties.
VECTORS = (4 * RANDOM.standard_normal((16, 4))[PRODUCT] + RANDOM.standard_normal((400, 4))).round()


@pytest.fixture(scope="module")
def shop(_cluster, tmp_path_factory):
    frame = pd.DataFrame({"emb": list(VECTORS.astype("f4")), "sku": range(400), "id": PRODUCT})
    frame["Brand"] = [None if n % 50 == 0 else "ab"[p % 2] for n, p in enumerate(PRODUCT)]
    frame["tags"] = [["x"]] * 400
    location = tmp_path_factory.mktemp("shop")
    options = {"vector_column": "emb", "key": "sku", "client": _cluster, "progress": False}
    cbir_dist.build({"a": frame[:150], "b": frame[150:]}, location, **options)
    return location


def firsts(ranking, column, k):
    best = {}
    for hit in ranking:
        value = hit.metadata[column]
        best.setdefault(hit.query, {}).setdefault(("own", hit.id) if value is None else value, hit)
    return [(h.query, h.id, h.distance) for hs in best.values() for h in list(hs.values())[:k]]


@pytest.mark.parametrize("limits", [{}, {"where": "sku % 3 > 0"}, {"max_distance": 0.6}])
@pytest.mark.parametrize(("name", "column"), [("id", "meta_id"), ("brand", "Brand")])
def test_each_group_gives_its_best_hit(shop, monkeypatch, name, column, limits):
    monkeypatch.setattr(group_by, "_FURTHER_HITS", 1)
    monkeypatch.setattr(group_by, "_QUERIES_AT_ONCE", 2)
    index, queries = cbir_dist.open_index(shop, workers=1), VECTORS[:5] + 0.1
    ranking = index.search(queries, 400, **limits)
    for k in (1, 3, 12, 10**9):
        hits = index.search(queries, k, group_by=name, **limits)
        assert [(h.query, h.id, h.distance) for h in hits] == firsts(ranking, column, k)
    assert len(index.search(queries[:0], group_by=name)) == 0


def test_workers_give_the_same_and_an_excluded_image_does_not_hide_its_group(shop, client):
    index = cbir_dist.open_index(shop, client=client)
    query = index.find(key=int(np.argmin(PRODUCT)))
    expected = firsts(index.query(query, 400, exclude_self=True), "meta_id", 5)
    hits = index.query(query, 5, exclude_self=True, group_by="meta_id")
    assert [(h.query, h.id, h.distance) for h in hits] == expected
    assert [hit.rank for hit in hits] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "message"), [("colour", "use one of .*sku"), ("tags", "holds lists"), (3, "no column")]
)
def test_a_wrong_column_is_refused(shop, name, message):
    with pytest.raises(UsageError, match=message):
        cbir_dist.open_index(shop).search(VECTORS[0], group_by=name)


def test_the_command_groups_by_folder(photos, tmp_path, build, cbir):
    build(photos, index := tmp_path / "index", descriptor="cdh")
    hits = cbir("query", index, photos / "red/000.jpg", "--group-by", "folder", "--json").records
    assert sorted(hit["path"].split("/")[-2] for hit in hits) == ["blue", "green", "red"]
    assert hits[0]["path"] == str(photos / "red/000.jpg")
    assert len(cbir_dist.open_index(index).query(hits[0]["id"], 30, group_by="sha256")) == 24
