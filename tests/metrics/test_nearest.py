import os
import subprocess
import sys
import tracemalloc
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist.errors import DamagedIndexError, UsageError
from cbir_dist.metrics import Cosine
from tests.metrics import reference
from tests.metrics.reference import KINDS, NAMES, as_list, make_metric, make_vectors


def collection(name, kind="clustered", rows=1000, columns=40, seed=0):
    metric = make_metric(name, columns)
    return metric, metric.canonical(make_vectors(kind, rows, columns, np.random.default_rng(seed)))


def split(metric, vectors, count):
    return [(metric.layout(part), None) for part in np.array_split(vectors, count)]


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=200)
@given(
    kind=st.sampled_from(KINDS),
    rows=st.sampled_from([1, 2, 63, 64, 65, 300, 1500]),
    columns=st.sampled_from([1, 2, 3, 5, 16, 33, 128, 350]),
    k=st.sampled_from([1, 2, 12, 100, 10**30]),
    seed=st.integers(0, 2**32),
)
def test_results_are_those_of_brute_force(name, kind, rows, columns, k, seed):
    rng = np.random.default_rng(seed)
    metric, vectors = collection(name, kind, rows + 2, columns, seed)
    queries, vectors = vectors[: rng.integers(1, 5)], vectors[2:]
    apart = metric.distances(queries, vectors)
    if rng.random() < 0.3:  # the worst order: each row is nearer than all before it
        vectors = vectors[np.argsort(-apart[0])]
    cuts = np.unique(rng.integers(0, rows, rng.integers(6)))
    blocks = [
        (metric.layout(part), rng.random(len(part)) < share if share < 1 else None)
        for part in np.split(vectors, cuts[cuts > 0])
        for share in [rng.choice([0, 0.03, 0.5, 0.98, 1, 1])]
    ]
    some = float(rng.choice(apart.ravel()))
    limit = rng.choice([np.inf, np.inf, 1e300, some, np.nextafter(some, -1), 0])
    found = metric.nearest(queries, blocks, k, limit)
    assert as_list(found) == reference.nearest(metric, queries, blocks, k, limit)


def test_centred_and_plain_blocks_are_searched_together():
    metric, spread = collection("cosine", "spread", rows=2100)
    tight = [metric.canonical(spread[row] + 0.01 * spread) for row in (0, 1)]
    blocks = [(metric.layout(vectors), None) for vectors in (tight[0], spread, tight[1])]
    assert ["centre" in block for block, _ in blocks] == [True, False, True]
    found = metric.nearest(spread[:3], blocks, 12)
    assert as_list(found) == reference.nearest(metric, spread[:3], blocks, 12)


def test_vectors_that_share_a_direction_are_centred():
    """As SigLIP's do. A few large columns would leave the codes no levels for the others."""
    metric, noise = Cosine(), np.random.default_rng(0).standard_normal((2110, 64))
    vectors = metric.canonical(noise + np.pad([8, 6], (0, 62)))
    blocks = [(metric.layout(vectors[10:]), None)]
    assert "centre" in blocks[0][0] and "centre" not in metric.layout(metric.canonical(noise))
    queries = np.concatenate([vectors[:5], metric.canonical(noise[5:10])])
    assert as_list(metric.nearest(queries, blocks, 12)) == reference.nearest(
        metric, queries, blocks, 12
    )


def test_centred_blocks_are_exact_while_their_codes_are_rested():
    """No code helps a far query, until a block comes that is near to it."""
    metric, spread = collection("cosine", "spread", rows=2048)
    far, near = (metric.layout(metric.canonical(spread[row] + 1e-4 * spread)) for row in (0, 1))
    masks = np.random.default_rng(0).random((12, 2048)) < 0.99
    blocks = list(zip([far] * 7 + [near] * 5, masks, strict=True))
    found = metric.nearest(spread[1:2], blocks, 12)
    assert as_list(found) == reference.nearest(metric, spread[1:2], blocks, 12)


@pytest.mark.parametrize("name", NAMES)
def test_each_block_gives_its_first_k_of_many_copies(name):
    metric, vector = collection(name, rows=1)
    found = metric.nearest(vector, split(metric, vector.repeat(3000, axis=0), 3), 2)
    assert as_list(found) == [(0, block, row, 0) for block in range(3) for row in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_nothing_to_search_finds_nothing(name):
    metric, vectors = collection(name)
    assert as_list(metric.nearest(vectors, [], 3)) == []
    assert as_list(metric.nearest(vectors[:0], split(metric, vectors, 2), 3)) == []


@pytest.mark.parametrize("name", NAMES)
def test_memory_maps_and_strided_input_use_the_same_kernel(name, tmp_path):
    metric, vectors = collection(name)
    block, mask = metric.layout(vectors), (np.arange(2000) % 3 > 0)[::2]
    expected = as_list(metric.nearest(vectors[:9].copy(), [(block, mask.copy())], 5))
    for key, array in block.items():
        array.tofile(tmp_path / key)
    mapped = {key: np.memmap(tmp_path / key, a.dtype, "r", 0, a.shape) for key, a in block.items()}
    queries = np.asfortranarray(vectors[:9], np.float64)
    assert as_list(metric.nearest(queries, [(mapped, mask)], np.int32(5))) == expected
    assert len(metric._kernels.scan.signatures) == 1


def test_blocks_stream():
    metric, vectors = collection("cosine")
    seen = []

    def blocks():
        for part in np.split(vectors, 10):
            assert sum(alive() is not None for alive in seen) <= 1
            block = metric.layout(part.copy())
            seen.append(weakref.ref(block["vectors"]))
            yield block, None

    assert metric.nearest(vectors[-1:], blocks(), 1).block.tolist() == [9]


def test_memory_follows_the_answer_even_in_the_worst_order():
    angles = np.linspace(1, 0, 100_000)
    vectors = Cosine().canonical(np.column_stack([np.cos(angles), np.sin(angles)]))
    blocks, queries = split(Cosine(), vectors, 13), vectors[-1:].repeat(10, axis=0)
    Cosine().nearest(queries, blocks[:1], 1)
    for k, limit in (5, np.inf), (10**9, 1e-8):
        tracemalloc.start()
        found = Cosine().nearest(queries, blocks, k, limit)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert found.distance[0] == 0
        assert peak < 500_000  # all pairs would take 16 MB


def test_threads_share_a_metric():
    metric, vectors = collection("cosine", rows=5000)
    blocks = split(metric, vectors, 8)

    def search(block):
        return as_list(metric.nearest(vectors[:50], [block], 7))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, blocks)) == list(map(search, blocks))


@pytest.mark.parametrize("name", NAMES)
def test_wrong_shapes_never_reach_a_kernel(name):
    metric, vectors = collection(name)
    block = metric.layout(vectors)
    for queries in vectors[0], vectors[:, 1:], vectors[:, :0]:
        with pytest.raises(UsageError, match="columns"):
            metric.nearest(queries, [(block, None)], 1)
        with pytest.raises(UsageError, match="columns"):
            metric.distances(queries, vectors)
    with pytest.raises(UsageError, match="mask"):
        metric.nearest(vectors, [(block, np.ones(5, bool))], 1)
    with pytest.raises(UsageError, match="k is 0"):
        metric.nearest(vectors, [(block, None)], 0)
    with pytest.raises(DamagedIndexError):
        metric.nearest(vectors, [({**block, "codes": np.zeros((1, 4), np.uint8)}, None)], 1)


def checksum_of_results():
    checksum = 0
    for name in NAMES:
        metric, vectors = collection(name, columns=131)
        for column in metric.nearest(vectors[:20], split(metric, vectors, 3), 9):
            checksum = zlib.crc32(column.tobytes(), checksum)
    return checksum


def test_a_cpu_without_wide_registers_gives_the_same_bits():
    code = "from tests.metrics.test_nearest import *; print(checksum_of_results())"
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "NUMBA_CPU_NAME": "generic"},
    )
    assert int(output) == checksum_of_results()
