from cbir_dist.search.resident import Resident


def scan(resident, keys):
    """The keys that had to be loaded."""
    visit, loaded = resident.visit(), []
    for key in keys:
        assert visit.cached(key, lambda key=key: loaded.append(key) or key, lambda _: 10) == key
    return loaded


def test_a_scan_larger_than_the_budget_keeps_its_first_part():
    resident = Resident(30)
    assert scan(resident, "abcde") == list("abcde")
    assert scan(resident, "abcde") == scan(resident, "abcde") == list("de")
    assert resident.size == 30


def test_an_index_no_longer_used_makes_room():
    resident = Resident(30)
    scan(resident, "abc")
    for _ in range(2):
        scan(resident, "xyz")
    assert scan(resident, "xyz") == []
    assert resident.size == 30
