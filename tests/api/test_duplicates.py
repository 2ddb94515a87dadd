import cbir_dist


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
