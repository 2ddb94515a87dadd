import pytest

import cbir_dist
from cbir_dist.errors import UsageError


def test_a_gallery_reads_each_index_with_its_own_options(photos, tmp_path, bucket, build, client):
    bucket.upload(photos / "red", "train")
    build(f"{bucket.url}/train", f"{bucket.url}/index", storage_options=bucket.options)
    build(photos, tmp_path / "index")
    remote = cbir_dist.open_index(f"{bucket.url}/index", storage_options=bucket.options)
    # Should these options be used for the bucket, they fail, and on this machine.
    wrong = bucket.options | {"endpoint_url": f"{bucket.endpoint}/elsewhere"}
    local = cbir_dist.open_index(tmp_path / "index", storage_options=wrong, client=client)
    leaks = local.duplicates(against=remote)
    assert (leaks.groups, len(leaks)) == (8, 16)
    assert leaks.to_html().count("<img") == 16


@pytest.mark.parametrize("threshold", ["0.2", [0.2]])
def test_a_threshold_must_be_a_number(photos, tmp_path, build, client, threshold):
    build(photos, tmp_path / "index")
    with pytest.raises(UsageError, match="a number from 0 to 1"):
        cbir_dist.open_index(tmp_path / "index", client=client).duplicates(threshold=threshold)
