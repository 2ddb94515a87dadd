"""Raw features to the search vectors that queries scan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cbir_dist.cluster import gather
from cbir_dist.indexing.job import Job
from cbir_dist.store import Segment, Store
from cbir_dist.store.models import read_model
from cbir_dist.store.records import ModelRecord
from cbir_dist.store.store import new_name

if TYPE_CHECKING:
    from distributed import Client


def publish_all(
    client: Client, job: Job, segments: Sequence[Segment], model: ModelRecord, model_is_new: bool
) -> tuple[Segment, ...]:
    """The segments, each with search vectors under this model."""
    due = [s for s in segments if s.images and (model_is_new or not s.vectors)]
    tasks = [client.submit(partial(publish, job, model, segment), pure=False) for segment in due]
    published = {segment.folder: segment for segment in gather(client, tasks)}
    return tuple(published.get(segment.folder, segment) for segment in segments)


def publish(job: Job, record: ModelRecord, segment: Segment) -> Segment:
    return with_vectors(job.destination.checked(), record, segment)


def with_vectors(store: Store, record: ModelRecord, segment: Segment) -> Segment:
    model, _ = read_model(store, record)
    layout = model.metric.layout(model.transform(store.read_array(segment.features)))
    folder = new_name("vectors")
    arrays = {name: store.write_array(f"{folder}/{name}.zarr", a) for name, a in layout.items()}
    return replace(segment, vectors=arrays)
