"""Opening a snapshot by one of its descriptors."""

import pytest

import cbir_dist
from cbir_dist.errors import UsageError


def test_a_descriptor_that_is_not_held_is_refused_at_once(photos, tmp_path, build, update, client):
    build(photos, location := tmp_path / "index", add_descriptor="hcs-1")
    with pytest.raises(UsageError, match=r"no descriptor 'chd'; use cdh or hcs-1\.$"):
        cbir_dist.open_index(location, using="chd", client=client)

    index = cbir_dist.open_index(location, using="hcs-1", client=client)
    update(location, drop_descriptor="hcs-1")
    with pytest.raises(UsageError, match="--add-descriptor hcs-1"):
        index.refresh()
    assert (index.snapshot, len(index.query(0, k=3))) == (1, 3)
