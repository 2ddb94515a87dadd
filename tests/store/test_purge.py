"""What is excluded, removed or purged leaves every file of the index."""

import base64
import gzip
import io
import json

import pandas as pd
import pyarrow.parquet as pq
import pytest

import cbir_dist
from cbir_dist.attributes.signature import signature
from cbir_dist.errors import SnapshotExpiredError
from cbir_dist.images.decode import decode
from cbir_dist.store import history
from tests.indexing.support import ranking
from tests.support import write_image


def texts(value):
    """Every string in some JSON, and what it says if it is base64."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)
    elif isinstance(value, str):
        yield value.encode()
        try:
            yield base64.b64decode(value, validate=True)
        except ValueError:
            return


def traces(store, image):
    """The files that hold the image's name or its signature."""
    secrets = [image.name.encode(), signature(decode(image.read_bytes(), 15_000).pixels).tobytes()]
    with store.access("list") as backend:
        folders = [name for name in backend.children("") if "." not in name]
        names = [file.name for folder in folders for file in backend.walk(folder)]
    found = []
    for name in names:
        data = bytes(store.read_if_present(name))
        if name.endswith(".parquet"):
            data = repr(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
        elif name.endswith((".json", ".json.gz")):
            data = gzip.decompress(data) if name.endswith(".gz") else data
            data = b" ".join(texts(json.loads(data)))
        found += [name] * any(secret in data for secret in secrets)
    return found


@pytest.fixture
def secret(photos):
    """The last path of its segment, which snapshots name."""
    return write_image(photos / "zone/confidential.jpg", 100)


@pytest.mark.parametrize("way", ["folder", "deleted first", "dataframe", "source removed"])
def test_what_is_left_out_leaves_the_files(store, photos, secret, tmp_path, build, update, way):
    index, options = store.location, {"storage_options": store.storage_options}
    sources = {
        "dataframe": pd.DataFrame({"path": list(map(str, photos.rglob("*.jpg")))}),
        "source removed": list(photos.iterdir()),
    }
    build(sources.get(way, photos), index, **options)
    if way == "deleted first":
        secret = secret.rename(tmp_path / secret.name)
        update(index, **options)
    assert len(traces(store, secret)) >= 3

    if way == "source removed":
        cbir_dist.remove_source(index, secret.parent, **options)
    else:
        update(index, exclude="zone", **options)
    answers = ranking(index, **options)
    cbir_dist.vacuum(index, keep_days=0, **options)
    assert (traces(store, secret), len(answers)) == ([], 24)
    assert (ranking(index, **options), cbir_dist.verify(index, **options)) == (answers, [])
    assert update(index, **options).unchanged == 24


@pytest.mark.parametrize("on_cluster", [False, True])
def test_purge_takes_all_deleted_rows(store, photos, secret, tmp_path, build, client, on_cluster):
    index, options = store.location, {"storage_options": store.storage_options}
    build(photos, index, **options)
    secret = secret.rename(tmp_path / secret.name)
    build(photos, index, **options)
    answers = ranking(index, **options)
    cbir_dist.vacuum(index, keep_days=0, **options)
    cbir_dist.vacuum(index, keep_days=0, purge=True, dry_run=True, **options)
    assert traces(store, secret)

    cbir_dist.vacuum(
        index, keep_days=0, purge=True, client=(on_cluster and client) or None, **options
    )
    assert (traces(store, secret), ranking(index, **options)) == ([], answers)
    with pytest.raises(SnapshotExpiredError):
        history.read_snapshot(store, 1)
    with pytest.raises(history.LostRaceError):  # a slow writer finds the number taken
        history.commit(store, 0, history.head(store), "update")
