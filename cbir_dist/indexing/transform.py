"""Turning raw features into the search vectors that queries scan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import astuple, replace

from cbir_dist.cluster import map_tasks
from cbir_dist.descriptors.ready_made import ReadyMade
from cbir_dist.indexing.context import TaskContext
from cbir_dist.store import Segment, Store
from cbir_dist.store.models import read_model
from cbir_dist.store.records import DescriptorRecord, StoredArray, features_column
from cbir_dist.store.segments import write_vectors

if TYPE_CHECKING:
    from distributed import Client


def transform_all(
    client: Client,
    context: TaskContext,
    segments: Sequence[Segment],
    descriptors: Sequence[DescriptorRecord],
) -> list[Segment]:
    """The segments, each with search vectors under these descriptors' models and no others."""
    models = {record.name: record.model.id for record in descriptors}
    segments = [
        replace(s, vectors={n: v for n, v in s.vectors.items() if models.get(n) == v.model})
        for s in segments
    ]
    due = [segment for segment in segments if segment.images and len(segment.vectors) < len(models)]
    done = {s.folder: s for s in map_tasks(client, partial(transform, context, descriptors), due)}
    return [done.get(segment.folder, segment) for segment in segments]


def transform(
    context: TaskContext, descriptors: Sequence[DescriptorRecord], segment: Segment
) -> Segment:
    return with_vectors(context.checked_store(), descriptors, segment)


def with_vectors(
    store: Store, descriptors: Sequence[DescriptorRecord], segment: Segment
) -> Segment:
    vectors = dict(segment.vectors)
    for record in descriptors:
        if segment.images and record.name not in vectors:
            features = store.read_array(column := segment.columns[features_column(record.name)])
            if record.name == ReadyMade.name:
                same = StoredArray(*astuple(column)[:-1])  # without its version
                vectors[record.name] = write_vectors(store, record.model, features, same)
            else:
                model, _ = read_model(store, record.model)
                vectors[record.name] = write_vectors(store, record.model, model.transform(features))
    return replace(segment, vectors=vectors)
