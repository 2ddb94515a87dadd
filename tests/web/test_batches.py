"""Searches that wait for a thread share a scan, and each still gets its own answer."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from cbir_dist.web.batches import Batches
from cbir_dist.web.searches import Scan
from cbir_dist.web.service import IndexService


def test_waiting_items_share_a_call_and_a_failure_stays_in_its_batch():
    calls, free = [], threading.Event()

    def inverses(numbers):
        calls.append(numbers)
        return [1 / number for number in numbers]

    with ThreadPoolExecutor(1) as pool:
        batches = Batches(pool, most=3)
        assert batches.submit(inverses, 8).result() == 0.125
        pool.submit(free.wait)
        futures = [batches.submit(inverses, number) for number in (1, 2, 4, 0, 5)]
        other = batches.submit(sorted, "other")
        assert not futures[0].cancel()
        free.set()
        wait(futures)
    assert calls == [[8], [1, 2, 4], [0, 5]]
    assert [future.result() for future in (*futures[:3], other)] == [1, 0.5, 0.25, "other"]
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in futures[3:])


@pytest.mark.parametrize("options", [{"k": 5}, {"max_distance": 1e-3}, {"group_by": "folder"}])
def test_a_shared_scan_gives_each_search_what_it_gets_alone(awkward, options):
    snapshot = IndexService(awkward[1]).latest()
    images = list(snapshot.index.find(range(len(snapshot.index))))
    vectors = [snapshot.index.embed(image.path) for image in images[:2]]
    queries = [vectors[0], *images, vectors[1], images[0], vectors[0]]
    scan = Scan(snapshot, tuple(options.items()))
    together = scan(queries)
    assert together == [scan([query])[0] for query in queries]
    expected = snapshot.index.query(images[0], exclude_self=True, **options)
    assert [hit["path"] for hit in together[1]] == expected.paths
