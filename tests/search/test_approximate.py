"""Approximate search keeps the recall that was asked for, and its distances are exact."""

import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.errors import DamagedIndexError, SnapshotExpiredError, UsageError
from cbir_dist.indexing.lists import layer, upkeep
from cbir_dist.indexing.lists.upkeep import LEAST_ROWS, plan_layers
from cbir_dist.metrics import Cosine, list_scan
from cbir_dist.metrics.top_k import TopKBuffer
from cbir_dist.search import nearest, searcher
from cbir_dist.search.partition_cache import PartitionCache
from cbir_dist.search.resident_layer import ResidentLayer
from cbir_dist.store import Segment, Store, layer_files
from cbir_dist.store.records import Layer, Stored, Vectors
from tests.indexing.support import head

ROWS, COLUMNS, TOPICS = 24_000, 22, 60


def collection(rows, seed, topics=TOPICS):
    """Overlapping clusters of several sizes and spreads, and each row's cluster."""
    random = np.random.default_rng(seed)
    centres, spreads = random.standard_normal((topics, COLUMNS)), random.uniform(0.3, 0.8, topics)
    topic = (topics * random.random(rows) ** 1.5).astype(int)
    noise = spreads[topic, None] * random.standard_normal((rows, COLUMNS))
    return Cosine().canonical(centres[topic] + noise), topic


VECTORS, TOPIC = collection(ROWS + 400, 0)
QUERIES = {
    "like the collection": VECTORS[ROWS:][:200],
    "of other topics": collection(200, 1)[0],
    "all to one side": Cosine().canonical(np.random.default_rng(2).random((200, COLUMNS))),
}


def save(file, vectors, topic=0, first=0):
    file.parent.mkdir(exist_ok=True)
    numbers = np.arange(first, first + len(vectors))
    columns = {
        "path": [f"/{file.stem}/{number:06d}.jpg" for number in numbers],
        "v": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
        "number": numbers,
        "topic": np.broadcast_to(topic, len(vectors)),
    }
    pq.write_table(pa.table(columns), file)


def index_of(client, folder, to, **options):
    options = {"vector_column": "v", "approximate": True, "progress": False} | options
    cbir_dist.build(folder, to, client=client, **options)
    return cbir_dist.open_index(to, workers=2)


@pytest.fixture(scope="module")
def built(_cluster, tmp_path_factory):
    """Small tasks, so that the shuffle has several files on each side."""
    root = tmp_path_factory.mktemp("approximate")
    for part, rows in enumerate(np.split(np.arange(ROWS), 8)):
        save(root / f"vectors/{part}.parquet", VECTORS[rows], TOPIC[rows], rows[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layer, "_TASK_BYTES", 6000 * COLUMNS * 4)
        index_of(_cluster, root / "vectors", root / "index")
    return root


@pytest.fixture
def index(built):
    return cbir_dist.open_index(built / "index", workers=2)


@pytest.fixture
def copy(built, tmp_path):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    cbir_dist.move_source(tmp_path / "index", built / "vectors", tmp_path / "vectors")
    return tmp_path


def answers(results):
    table = results.to_arrow()
    return list(zip(*(table[n].to_pylist() for n in ("query", "path", "distance")), strict=True))


def recall_of(index, queries, recall=0.95, k=12, **options):
    exact = answers(index.search(queries, k, **options))
    found = answers(index.search(queries, k, recall=recall, **options))
    assert len(found) == len(exact) and found == sorted(found, key=lambda h: (h[0], h[2], h[1]))
    return len(set(found) & set(exact)) / len(exact)


@pytest.mark.parametrize("kind", QUERIES)
@pytest.mark.parametrize(("recall", "k"), [(0.8, 12), (0.95, 1), (0.95, 12), (0.99, 12), (0.9, 70)])
def test_the_recall_is_kept(index, kind, recall, k):
    assert recall_of(index, QUERIES[kind], recall, k) >= recall


def test_it_is_approximate_and_says_what_it_measured(index, cbir):
    assert recall_of(index, QUERIES["of other topics"], 0.5) < 0.97
    info = index.info()["approximate"]
    assert (info["layers"], info["images"], info["unlisted"]) == (1, ROWS, 0)
    assert [row["recall"] for row in info["measured"]] == [0.9, 0.95, 0.99]
    for row in info["measured"]:
        assert row["recall"] - 0.02 < row["found"] < 1 and 0 < row["share_read"] < 0.5
    printed = cbir("info", index.location).out
    assert f"{ROWS:,} images in {info['lists']} lists, and 0 scanned exactly" in printed
    assert f"recall 0.95        trials found {info['measured'][1]['found']:.3f}" in printed
    assert len(head(index.location).layers[0].files) > 2
    assert not list(Store.at(index.location).children("scratch"))


@pytest.mark.parametrize("where", ["number % 9 = 0", "topic % 5 = 0", "topic > 30"])
def test_filters_keep_the_recall(index, where):
    queries = QUERIES["like the collection"]
    assert recall_of(index, queries, where=where) >= 0.95
    passing = set(index.search(queries[0], ROWS, where=where).paths)
    assert set(index.search(queries, where=where, recall=0.5).paths) <= passing


@pytest.mark.parametrize("kind", ["near-identical", "tight among wide", "few dimensions"])
def test_queries_unlike_every_trial_keep_the_recall(kind, tmp_path, client):
    random = np.random.default_rng(0)
    if kind == "near-identical":  # frames of a fixed camera, and queries with something new in them
        vectors = VECTORS[0] + 2e-5 * random.standard_normal((LEAST_ROWS, COLUMNS))
        queries, where = VECTORS[0] + 0.02 * random.standard_normal((100, COLUMNS)), None
    elif kind == "tight among wide":  # scans among photographs, and queries some way from the scans
        centres, topic = random.standard_normal((12, 64)), random.integers(12, size=2 * LEAST_ROWS)
        spreads = np.where(topic % 2, 0.08, 0.9)[:, None]
        vectors = centres[topic] + spreads * random.standard_normal((len(topic), 64))
        queries, where = centres[1::2].repeat(20, 0) + 0.8 * random.standard_normal((120, 64)), None
    else:  # the filter leaves out all that is near the queries
        vectors = Cosine().canonical(random.standard_normal((LEAST_ROWS, 3)))
        queries, where = vectors[vectors[:, 0] > 0.7][:100], "topic = 0"
    save(tmp_path / "vectors/a.parquet", vectors, (vectors[:, 0] > 0.3).astype(int))
    index = index_of(client, tmp_path / "vectors", tmp_path / "index")
    assert recall_of(index, queries, where=where) >= 0.95


def test_a_list_that_another_thread_has_just_loaded_grows_no_buffer(index, monkeypatch):
    monkeypatch.setattr(nearest, "PARTITION_CACHE", cache := PartitionCache(1 << 30))
    [built], kernel, raced = head(index.location).layers, list_scan._scan, []
    resident = ResidentLayer.of(Store.at(index.location), built, cache.session())

    def overtaken(*arguments):
        *_, wanted = result = kernel(*arguments)
        if wanted > 0:
            raced.append(resident.in_memory(arguments[3][-wanted:]))
        return result

    monkeypatch.setattr(list_scan, "_scan", overtaken)
    monkeypatch.setattr(TopKBuffer, "grow", lambda *_: pytest.fail("Each time would double it."))
    assert len(index.search(QUERIES["of other topics"][0], recall=0.95)) == 12 and raced


def test_lists_of_another_revision_are_left_out_and_due_again(index, monkeypatch):
    snapshot = head(index.location)
    (old,) = snapshot.layers
    monkeypatch.setattr(layer_files, "REVISION", old.revision + 1)
    assert index.info()["approximate"]["unlisted"] == ROWS
    assert plan_layers([old], snapshot.segments, old.descriptor) == (
        [],
        [*range(len(snapshot.segments))],
    )


def test_a_cluster_scans_what_is_in_no_list(tmp_path, client, monkeypatch):
    save(tmp_path / "vectors/a.parquet", VECTORS[:200])
    index_of(client, tmp_path / "vectors", tmp_path / "index")
    monkeypatch.setattr(nearest, "PARTITION_CACHE", here := PartitionCache(1 << 30))
    remote = cbir_dist.open_index(tmp_path / "index", client=client)
    for most, is_scanned_here in ((199, False), (200, True)):
        monkeypatch.setattr(searcher, "_MOST_UNLISTED", most)
        assert len(remote.search(VECTORS[0], recall=0.9)) == 12
        assert bool(here.size) == is_scanned_here


def test_a_narrow_filter_and_a_recall_near_one_are_exact(index):
    queries = QUERIES["of other topics"]
    assert recall_of(index, queries, 0.3, where="number % 150 = 0") == 1
    assert recall_of(index, queries, 0.999) == recall_of(index, queries, 1) == 1


def test_every_row_is_in_one_list(index):
    query = QUERIES["of other topics"][:1]
    assert answers(index.search(query, 10**6, recall=0.5)) == answers(index.search(query, 10**6))


def test_a_stored_vector_finds_itself(index):
    hits = index.search(VECTORS[:ROWS:8], 3, max_distance=0, recall=0.9)
    assert len(hits) >= 0.999 * ROWS / 8 and {hit.distance for hit in hits} == {0}


def test_answers_depend_on_neither_batch_nor_memory(index, client, monkeypatch):
    queries = QUERIES["of other topics"][:40]
    expected = answers(index.search(queries, recall=0.8))
    alone = [answers(index.search(query, recall=0.8)) for query in queries]
    assert [(n, *hit[1:]) for n, hits in enumerate(alone) for hit in hits] == expected
    assert answers(pickle.loads(pickle.dumps(index)).search(queries, recall=0.8)) == expected
    remote = cbir_dist.open_index(index.location, client=client)
    assert answers(remote.search(queries, recall=0.8)) == expected
    assert recall_of(remote, queries, where="topic > 20") >= 0.95
    monkeypatch.setattr(nearest, "PARTITION_CACHE", small := PartitionCache(200_000))
    assert answers(index.search(queries, recall=0.8)) == expected and small.size <= 200_000


def test_groups_and_neighbours(index):
    grouped = index.search(QUERIES["like the collection"][0], 20, group_by="topic", recall=0.95)
    assert len({hit.metadata["topic"] for hit in grouped}) == 20
    for where, rows in ((None, ROWS), ("number % 4 = 0", ROWS // 4)):
        frame = index.neighbours(3, recall=0.9, where=where).compute(scheduler="sync")
        assert len(frame) == 3 * rows == 3 * frame["query"].nunique()
        assert not (frame["query"] == frame["path"]).any()
        exact = index.search(VECTORS[:2000:4], 4, where=where).to_pandas().query("rank > 1")
        pairs = {
            (f"/0/{4 * q:06d}.jpg", p) for q, p in zip(exact["query"], exact.path, strict=True)
        }
        assert len(pairs & set(zip(frame["query"], frame.path, strict=True))) >= 0.9 * len(pairs)


def test_updates_are_incremental_and_keep_the_recall(copy, update, monkeypatch):
    monkeypatch.setattr(upkeep, "_RATIO", 2)  # or the second layer would take in the first
    location, (unlike, _) = copy / "index", collection(9200, 5, topics=3)
    update(location)  # the copies are other files
    before = head(location).layers
    (copy / "vectors/7.parquet").unlink()
    save(copy / "vectors/few.parquet", unlike[:100])
    update(location)
    index = cbir_dist.open_index(location, workers=1)
    assert head(location).layers == before and index.info()["approximate"]["unlisted"] == 100
    hits = index.search(np.vstack([unlike[:1], VECTORS[ROWS - 50 : ROWS]]), recall=0.9)
    assert hits[0].path == "/few/000000.jpg" and not any(p.startswith("/7/") for p in hits.paths)

    save(copy / "vectors/many.parquet", unlike[100:8500])
    snapshot = update(location).snapshot
    assert head(location).layers[:1] == before and len(head(location).layers) == 2
    for queries in (unlike[9000:], *QUERIES.values()):
        assert recall_of(index.refresh(), queries) >= 0.95
    assert update(location).snapshot == snapshot

    update(location, approximate=False)
    cbir_dist.vacuum(location, keep_days=0)
    assert not list(location.glob("lists/*"))
    with pytest.raises(UsageError, match="--approximate"):
        index.refresh().search(VECTORS[0], recall=0.9)


@pytest.mark.parametrize("way", ["purge", "exclude", "remove source"])
def test_what_must_leave_the_index_leaves_its_lists(way, tmp_path, client, update):
    location, folders = tmp_path / "index", [tmp_path / "kept", tmp_path / "other"]
    save(folders[0] / "a.parquet", VECTORS[:LEAST_ROWS])
    save(folders[1] / "secret.parquet", VECTORS[-1:])
    save(folders[1] / "b.parquet", VECTORS[-3:-1])
    secret = index_of(client, folders, location).vectors(where="path like '/secret/%'").compute()

    def holders():
        return [file for file in location.glob("lists/*") if secret.tobytes() in file.read_bytes()]

    assert holders()
    if way == "remove source":
        cbir_dist.remove_source(location, folders[1])
    elif way == "exclude":
        update(location, exclude="/secret/*")
    else:
        (folders[1] / "secret.parquet").unlink()
        update(location)
    cbir_dist.vacuum(location, keep_days=0, purge=way == "purge", client=client)
    assert not holders() and head(location).layers
    assert recall_of(cbir_dist.open_index(location), VECTORS[-50:], 0.8) >= 0.8


def test_copies_fill_several_lists(tmp_path, client, capfd):
    vectors = np.vstack([VECTORS[:1].repeat(9000, axis=0), VECTORS[1:200]])
    save(tmp_path / "vectors/a.parquet", vectors)
    index = index_of(client, tmp_path / "vectors", tmp_path / "index", progress=True)
    assert "Building lists: 100%" in capfd.readouterr().err
    assert [hit.distance for hit in index.search(vectors[0], recall=0.9)] == [0] * 12
    assert len(index.search(vectors[0], 20_000, max_distance=0, recall=0.9)) == 9000
    assert recall_of(index, VECTORS[300:500], 0.9, k=1) >= 0.9


@pytest.mark.parametrize("victim", ["directory", "lists"])
def test_damage_is_an_error_until_a_repair(copy, update, victim, monkeypatch):
    monkeypatch.setattr(nearest, "PARTITION_CACHE", PartitionCache(1 << 30))
    [built] = head(location := copy / "index").layers
    path = location / (built.directory if victim == "directory" else built.files[1]).name
    path.write_bytes(path.read_bytes()[:-70])
    with pytest.raises(DamagedIndexError, match="--repair"):
        cbir_dist.open_index(location).search(VECTORS[0], ROWS, recall=0.9)
    [problem] = cbir_dist.verify(location)
    assert problem.startswith(str(path))
    old = cbir_dist.open_index(location)
    update(location, repair=True)
    assert cbir_dist.verify(location) == [] and head(location).layers[0].rows == ROWS
    cbir_dist.vacuum(location, keep_days=0)
    with pytest.raises(SnapshotExpiredError):
        old.search(VECTORS[0], ROWS, recall=0.9)


def test_a_first_query_on_s3_reads_no_segment_s_vectors(built, index, bucket, proxy, monkeypatch):
    query, paths = QUERIES["like the collection"][0], []
    expected = answers(index.search(query, recall=0.9))
    monkeypatch.setattr(nearest, "PARTITION_CACHE", PartitionCache(1 << 30))
    bucket.upload(built / "index", "index")
    proxy.rule = lambda _, path: paths.append(path)
    remote = cbir_dist.open_index(
        f"{bucket.url}/index", storage_options=bucket.through(proxy).options
    )
    assert answers(remote.search(query, recall=0.9)) == expected
    assert not [path for path in paths if ".zarr" in path]
    assert 1 < sum("/lists/" in path for path in paths) < head(index.location).layers[0].lists / 5


def test_the_command_line(photos, tmp_path, cbir):
    """So few images need no lists."""
    index, image = tmp_path / "index", photos / "red/000.jpg"
    for name in ("cdh", "hcs-1"):
        refused = cbir("index", photos, "--to", index, "--descriptor", name, "--approximate")
        assert refused.status and "cosine" in refused.err and not index.exists()
    assert not cbir("index", photos, "--to", index, "--descriptor", "fusion").status
    assert "--approximate" in cbir("query", index, image, "--recall", 0.9).err
    assert "approximate        off" in cbir("info", index).out
    assert not cbir("update", index, "--approximate").status
    assert cbir("query", index, image, "--recall", 0.9).out == cbir("query", index, image).out
    assert json.loads(cbir("info", index, "--json").out)["approximate"]["unlisted"] == 24
    for wrong in (95, 0, "nan"):
        assert "0.95" in cbir("query", index, image, "--recall", wrong).err


def test_layers_stay_few_and_rows_are_seldom_rewritten():
    random, file = np.random.default_rng(0), Stored("", "")
    segments, layers, written, most = [], [], 0, 0
    for number in range(400):
        rows = int(random.integers(1, 9000))
        segments.append(
            Segment("", "", rows, rows, b"", b"", file, {}, vectors={"d": Vectors("", {})})
        )
        layers, due = plan_layers(layers, segments, "d")
        if due:
            written += (rows := sum(segments[position].images for position in due))
            layers.append(
                Layer(str(number), "d", len(due), rows, 1, file, (), (), layer_files.REVISION)
            )
        for position in due:
            segments[position].vectors["d"] = Vectors("", {}, (str(number), 0))
        most = max(most, len(layers))
    total = sum(segment.images for segment in segments)
    assert total - sum(each.rows for each in layers) < LEAST_ROWS
    assert most <= 4 and written < 12 * total
