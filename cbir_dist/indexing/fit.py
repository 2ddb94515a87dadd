"""Fitting a model. A tree reduction gathers column entropies and a sample of raw features."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from cbir_dist.arrays import Array
from cbir_dist.cluster import gather, map_reduce, submit
from cbir_dist.descriptors import Corpus
from cbir_dist.descriptors.continuity import aligned
from cbir_dist.descriptors.entropy import column_counts, entropies
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.hash_sample import (
    joined_sample,
    merge_hashes,
    sampled_rows,
    smallest_hashes,
)
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.specs import FeatureSpec
from cbir_dist.store import Segment, Store
from cbir_dist.store.models import read_model, write_model
from cbir_dist.store.records import DescriptorRecord, ModelRecord
from cbir_dist.store.segments import live_hashes

if TYPE_CHECKING:
    from distributed import Client


class Statistics(NamedTuple):
    """Integer counts, and rows chosen by hash: neither depends on the partitioning."""

    counts: Array
    sample_hashes: list[Array]
    sample: list[Array]


def fit_where_due(
    client: Client,
    context: TaskContext,
    segments: Sequence[Segment],
    changes: Changes,
    request: Request,
) -> tuple[DescriptorRecord, ...]:
    records = []
    for spec in context.specs:
        if spec.model is None or spec.needs_fit(changes.drift, request.refit):
            model = fit_model(client, context, spec, segments)
        else:
            model = spec.model.after(0 if context.is_first_build else changes.drift)
        assert spec.assets is not None
        records.append(
            DescriptorRecord(spec.descriptor.spec(), spec.fingerprint, spec.assets, model)
        )
    return tuple(records)


def fit_model(
    client: Client, context: TaskContext, spec: FeatureSpec, segments: Sequence[Segment]
) -> ModelRecord:
    store, size = context.store, spec.descriptor.sample_size
    segments = [segment for segment in segments if segment.live_images]
    images = sum(segment.live_images for segment in segments)
    cutoff = np.uint64(2**64 - 1)
    if 0 < size < images:
        smallest, merge = partial(smallest_hashes, store, size), partial(merge_hashes, size)
        cutoff = gather(client, [map_reduce(client, smallest, merge, segments)])[0][-1]
    task = partial(summarise, store, spec, cutoff=cutoff)
    merged = map_reduce(client, task, merge_statistics, segments)
    return gather(client, [submit(client, fit, context, spec, images, statistics=merged)])[0]


def summarise(store: Store, spec: FeatureSpec, segment: Segment, cutoff: np.uint64) -> Statistics:
    features = store.read_array(segment.columns[spec.column])
    counts = column_counts(features[segment.live()[: segment.images]]).astype(np.int64)
    hashes = live_hashes(store, segment) if spec.descriptor.sample_size else np.empty(0, np.uint64)
    hashes, rows = sampled_rows(segment, hashes, cutoff)
    return Statistics(counts, [hashes], [features[rows]])


def merge_statistics(parts: list[Statistics]) -> Statistics:
    return Statistics(
        np.sum([part.counts for part in parts], axis=0),
        [hashes for part in parts for hashes in part.sample_hashes],
        [rows for part in parts for rows in part.sample],
    )


def fit(
    context: TaskContext, spec: FeatureSpec, images: int, statistics: Statistics
) -> ModelRecord:
    assert spec.assets is not None
    store, lengths = context.checked_store(), set[int]()
    _, sample = joined_sample(list(zip(statistics.sample_hashes, statistics.sample, strict=True)))
    sample = sample.astype(np.float32)
    corpus = Corpus(images, entropies(statistics.counts), sample)
    model = spec.descriptor.fit(corpus, store.read_bundle(spec.assets))
    if (previous := spec.model) is not None:
        model = aligned(model, read_model(store, previous)[0], sample)
        lengths = {*previous.earlier_dimensions, previous.dimensions}
    record = write_model(store, model, spec.fingerprint, corpus.entropies, images)
    return replace(record, earlier_dimensions=tuple(sorted(lengths)))
