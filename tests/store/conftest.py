from functools import partial

import pytest

from cbir_dist.store import Store
from cbir_dist.store.records import DescriptorRecord, ModelRecord, Snapshot, Stored


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    """An empty store, at a location that a glob would misread."""
    if request.param == "disk":
        return Store.at(tmp_path / "index [1]")
    bucket = request.getfixturevalue("bucket")
    return Store.at(f"{bucket.url}/index [1]", bucket.options)


@pytest.fixture
def state():
    """A snapshot with no segments, ready to commit."""
    model = ModelRecord("id", Stored(f"models/{'a' * 32}.npz", "0"), {"name": "cosine"}, 1, 1)
    assets = Stored(f"assets/{'b' * 32}.npz", "0")
    descriptor = DescriptorRecord({"name": "cdh"}, "", assets, model)
    return Snapshot(descriptors=(descriptor,), attributes={}, sources=(), segments=())


@pytest.fixture
def build(build):
    return partial(build, descriptor="cdh")
