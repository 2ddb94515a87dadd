"""The reduction: raw features to column entropies and a sample, and those to a model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from cbir_dist.arrays import Array
from cbir_dist.cluster import gather, tree_reduce
from cbir_dist.descriptors import Corpus
from cbir_dist.descriptors.continuity import aligned
from cbir_dist.descriptors.entropy import column_counts, entropies
from cbir_dist.indexing.job import Job
from cbir_dist.store import Segment
from cbir_dist.store.models import read_model, write_model
from cbir_dist.store.records import ModelRecord
from cbir_dist.store.segments import hash_words

if TYPE_CHECKING:
    from distributed import Client


class Statistics(NamedTuple):
    """Integer counts, and rows chosen by hash: neither depends on the partitioning."""

    counts: Array
    sample_hashes: list[Array]
    sample: list[Array]


def fit_model(
    client: Client, job: Job, segments: Sequence[Segment], previous: ModelRecord | None
) -> ModelRecord:
    segments = [segment for segment in segments if segment.live_images]
    images = sum(segment.live_images for segment in segments)
    size = job.descriptor.sample_size
    cutoff = np.uint64(2**64 - 1)
    if 0 < size < images:
        hashes = [client.submit(partial(smallest_hashes, job, s), pure=False) for s in segments]
        (smallest,) = gather(client, [tree_reduce(client, partial(merge_hashes, size), hashes)])
        cutoff = smallest[-1]
    parts = [client.submit(partial(summarise, job, s, cutoff), pure=False) for s in segments]
    model = client.submit(
        partial(fit, job, images, previous),
        tree_reduce(client, merge_statistics, parts),
        pure=False,
    )
    del parts  # so that each is freed once it is merged
    return gather(client, [model])[0]


def smallest_hashes(job: Job, segment: Segment) -> Array:
    hashes = _hashes(job, segment)[segment.live()[: segment.images]]
    return merge_hashes(job.descriptor.sample_size, [hashes])


def merge_hashes(size: int, parts: list[Array]) -> Array:
    return np.unique(np.concatenate(parts))[:size]


def summarise(job: Job, segment: Segment, cutoff: np.uint64) -> Statistics:
    features = job.destination.store.read_array(segment.features)
    live = segment.live()[: segment.images]
    counts = column_counts(features[live]).astype(np.int64)
    if not job.descriptor.sample_size:
        return Statistics(counts, [np.empty(0, np.uint64)], [features[:0].copy()])
    hashes = _hashes(job, segment)
    chosen = np.flatnonzero(live & (hashes <= cutoff))
    hashes, first = np.unique(hashes[chosen], return_index=True)
    return Statistics(counts, [hashes], [features[chosen[first]]])


def merge_statistics(parts: list[Statistics]) -> Statistics:
    return Statistics(
        np.sum([part.counts for part in parts], axis=0),
        [hashes for part in parts for hashes in part.sample_hashes],
        [rows for part in parts for rows in part.sample],
    )


def fit(job: Job, images: int, previous: ModelRecord | None, statistics: Statistics) -> ModelRecord:
    store = job.destination.checked()
    _, first = np.unique(np.concatenate(statistics.sample_hashes), return_index=True)
    sample = np.concatenate(statistics.sample)[first].astype(np.float32)
    corpus = Corpus(images, entropies(statistics.counts), sample)
    model = job.descriptor.fit(corpus, store.read_bundle(job.assets))
    if previous is None:
        return write_model(store, model, corpus.entropies, images)
    model = aligned(model, read_model(store, previous)[0], sample)
    lengths = tuple(sorted({*previous.earlier_dimensions, previous.dimensions}))
    return replace(write_model(store, model, corpus.entropies, images), earlier_dimensions=lengths)


def _hashes(job: Job, segment: Segment) -> Array:
    table = job.destination.store.read_table(segment.table, ["sha256"])
    return hash_words(table)[: segment.images, 0]
