"""Indexes of ready-made vectors."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.errors import DamagedIndexError, SourceError, UsageError
from cbir_dist.indexing import diff, pipeline, ranges
from tests.indexing.support import counts, head
from tests.sources.shards import WRITTEN

VECTORS = np.random.default_rng(1).standard_normal((40, 8)).astype(np.float32)


@pytest.fixture
def build(client):
    return lambda *a, **options: cbir_dist.build(*a, client=client, progress=False, **options)


@pytest.fixture
def frame():
    return pd.DataFrame({"emb": list(VECTORS), "sku": range(40), "price": np.arange(40) / 2})


@pytest.fixture(params=["file", "parts", "s3", "pandas", "dask"])
def source(request, tmp_path, bucket, monkeypatch):
    """Turns a frame into a source of each kind."""

    def saved(frame):
        if request.param == "pandas":
            return frame
        if request.param == "dask":
            return dd.from_pandas(frame.astype({"emb": pd.ArrowDtype(pa.list_(pa.float32()))}), 3)
        (folder := tmp_path / "vectors").mkdir(exist_ok=True)
        if request.param == "file":
            frame.to_parquet(folder / "all.parquet")
            return folder / "all.parquet"
        frame[:20].to_parquet(folder / "0.parquet")
        frame[20:].to_parquet(folder / "1.parquet")
        if request.param == "parts":
            return folder
        bucket.upload(folder, "vectors")
        return f"{bucket.url}/vectors"

    return saved


def test_search_filters_and_updates(source, frame, tmp_path, bucket, build, update):
    location, options = tmp_path / "index", {"storage_options": bucket.options}
    report = build(source(frame), location, vector_column="emb", key="sku", **options)
    assert (counts(report), report.decoded) == ({"added": 40}, 0)
    index, units = (
        cbir_dist.open_index(location),
        VECTORS / np.linalg.norm(VECTORS, axis=1)[:, None],
    )
    hits = index.search(3 * VECTORS[7], k=5, where="price < 15")
    expected = np.argsort(-units[:30] @ units[7])[:5]
    assert [hit.metadata["sku"] for hit in hits] == expected.tolist()
    assert [hit.distance for hit in hits] == pytest.approx(1 - units[expected] @ units[7], abs=1e-6)
    assert index.query(index.find(key=7), k=1)[0].metadata["sku"] == 7
    assert (counts(update(location, **options)), head(location).number) == ({"unchanged": 40}, 1)

    frame.at[38, "emb"] = VECTORS[0] + 1
    report = build(source(frame[:39]), location, **options)
    assert (report.removed, report.total, report.added) == (1, 39, 0) and report.changed >= 1
    assert index.refresh().search(VECTORS[0] + 1, k=1)[0].metadata["sku"] == 38
    assert cbir_dist.verify(location) == []


def test_no_process_holds_all_the_rows(tmp_path, build, update, monkeypatch):
    """Although every file has keys from all over their range."""
    (folder := tmp_path / "vectors").mkdir()
    for number, keys in enumerate(np.random.default_rng(0).permutation(400).reshape(-1, 40)):
        pd.DataFrame({"emb": list(VECTORS), "sku": keys}).to_parquet(folder / f"{number}.parquet")
    monkeypatch.setattr(ranges, "ROWS_PER_RANGE", 50)
    compare, surviving, sizes, held = diff._from_shards, pipeline.surviving, [], []
    monkeypatch.setattr(diff, "_from_shards", lambda r, t: sizes.append(len(t)) or compare(r, t))
    monkeypatch.setattr(pipeline, "surviving", lambda s, c: held.append(c) or surviving(s, c))
    report = build(folder, tmp_path / "index", vector_column="emb", key="sku")
    assert (counts(report), report.adopted) == ({"added": 400}, 0)
    assert not len(held[0].arrivals()) and not sum(map(len, held[0].deleted))
    (folder / "3.parquet").unlink()
    assert counts(update(tmp_path / "index")) == {"removed": 40, "unchanged": 360}
    assert sum(sizes) == 800 and max(sizes) < 100


def test_vectors_are_stored_once(frame, tmp_path, build):
    build(frame, tmp_path / "index", vector_column="emb")
    row = cbir_dist.open_index(tmp_path / "index").embed(5).tobytes()
    files = [path for path in (tmp_path / "index").rglob("*") if path.is_file()]
    assert sum(path.read_bytes().count(row) for path in files) == 1
    assert not list(tmp_path.glob("index/scratch/*"))


@pytest.mark.parametrize(
    ("vector", "fault"),
    [
        ([1, 2], "has 2 numbers and the others have 8"),
        ([np.nan] * 8, "holds NaN"),
        (None, "has 0"),
        ([0] * 8, "is all zeros"),
    ],
)
def test_a_bad_vector_names_its_row(frame, tmp_path, build, vector, fault):
    frame.at[11, "emb"] = vector and np.float32(vector)
    frame.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(SourceError, match=f"row 12 of .*a.parquet {fault}"):
        build(tmp_path / "a.parquet", tmp_path / "index", vector_column="emb")


def test_a_file_of_another_length_is_refused(frame, tmp_path, build, update):
    (tmp_path / "parts").mkdir()
    frame.to_parquet(tmp_path / "parts/a.parquet")
    build(tmp_path / "parts", tmp_path / "index", vector_column="emb")
    pd.DataFrame({"emb": list(VECTORS[:, :4])}).to_parquet(tmp_path / "parts/b.parquet")
    with pytest.raises(SourceError, match=r"b.parquet/000000 has 4 numbers and the others have 8"):
        update(tmp_path / "index")


def test_a_folder_of_clip_retrieval(tmp_path, build):
    assert counts(build(WRITTEN / "clip-retrieval", tmp_path / "index")) == {"added": 6}
    vector = np.load(WRITTEN / "clip-retrieval/img_emb/img_emb_1.npy")[1]
    (hit,) = cbir_dist.open_index(tmp_path / "index").search(vector, k=1)
    assert (hit.path, hit.metadata) == ("/photos/4.jpg", {"caption": "picture 4"})


def test_an_export_reads_back_in(photos, tmp_path, build):
    build(photos, tmp_path / "images", descriptor="fusion")
    (images := cbir_dist.open_index(tmp_path / "images")).export(tmp_path / "out")
    build(tmp_path / "out", tmp_path / "vectors", vector_column="vector")
    vectors, path = cbir_dist.open_index(tmp_path / "vectors"), photos / "red/000.jpg"
    hits = vectors.query(vectors.find(path))
    assert hits.paths == images.query(path).paths and "data:image/jpeg" in hits.to_html()
    vectors.export(tmp_path / "again")
    assert len(pd.read_parquet(tmp_path / "again")) == 24


def test_what_needs_pixels_says_so(frame, photos, tmp_path, build, update, client):
    build(frame, location := tmp_path / "index", vector_column="emb")
    index = cbir_dist.open_index(location, client=client)
    for attempt in (
        lambda: index.query(photos / "red/000.jpg"),
        index.duplicates,
        lambda: update(location, add_descriptor="cdh"),
    ):
        with pytest.raises(UsageError, match="needs pixels"):
            attempt()
    with pytest.raises(UsageError, match="use two indexes"):
        build(photos, location)


def test_vectors_beside_whatever_else_a_data_set_holds(tmp_path, build):
    table = pq.read_table(WRITTEN / "datasets/train.parquet")
    urls = [f"https://example.com/{n}.jpg" for n in range(4)] + [None, "https://a.org/?sig=hunter2"]
    columns = {
        "objects": [{"boxes": [1.0]}] * 6,
        "emb": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS[:6]),
        "url": urls,
        "version": range(6),
    }
    for name, values in columns.items():
        table = table.append_column(name, values if name == "emb" else pa.array(values))
    pq.write_table(table, path := tmp_path / "a.parquet")
    build(path, tmp_path / "index", vector_column="emb")
    hits = [cbir_dist.open_index(tmp_path / "index").search(v, k=1)[0] for v in VECTORS[:6]]
    assert [hit.path for hit in hits] == [*urls[:4], f"{path}/000004", f"{path}/000005"]
    assert hits[1].metadata == {"label": "green", "objects": '{"boxes":[1.0]}', "version": 1}


def test_a_refused_frame_leaves_no_copy(frame, tmp_path, build):
    with pytest.raises(UsageError, match=r"dataframe:default/0 has no column 'other'.*: emb"):
        build(frame, tmp_path / "index", vector_column="other")
    assert not list(tmp_path.glob("index/scratch/*"))


def test_what_needs_the_frame_again_says_so(frame, tmp_path, build, update):
    build(frame, location := tmp_path / "index", vector_column="emb")
    with pytest.raises(UsageError, match="give the DataFrame again"):
        update(location, key="sku")
    (location / head(location).segments[0].table.name).write_bytes(b"damaged")
    with pytest.raises(DamagedIndexError, match="give the DataFrame again"):
        update(location, repair=True)
    assert build(frame, location, repair=True).total == 40
