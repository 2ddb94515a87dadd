from cbir_dist.search.partition_cache import PartitionCache


def scan(cache, keys):
    """The keys that had to be loaded."""
    session, loaded = cache.session(), []
    for key in keys:
        assert session.cached(key, lambda key=key: loaded.append(key) or key, lambda _: 10) == key
    return loaded


def test_a_scan_larger_than_the_budget_keeps_its_first_part():
    cache = PartitionCache(30)
    assert scan(cache, "abcde") == list("abcde")
    assert scan(cache, "abcde") == scan(cache, "abcde") == list("de")
    assert cache.size == 30


def test_an_index_no_longer_used_makes_room():
    cache = PartitionCache(30)
    scan(cache, "abc")
    for _ in range(2):
        scan(cache, "xyz")
    assert scan(cache, "xyz") == []
    assert cache.size == 30
