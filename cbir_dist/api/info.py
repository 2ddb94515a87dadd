"""An index described in plain data."""

import math
import os
from datetime import UTC, datetime
from typing import Any

import numpy as np
from msgspec.structs import asdict, astuple

from cbir_dist.store import Store, View, history
from cbir_dist.store.failures import read_failures
from cbir_dist.store.records import QUALITY, THUMBNAIL, Header, Measurement, StoredArray
from cbir_dist.store.user_columns import metadata_types


def summary(view: View) -> dict[str, Any]:
    snapshot = view.snapshot
    arrays = [file for file in snapshot.files() if isinstance(file, StoredArray)]
    return {
        "location": view.store.location,
        "snapshot": snapshot.number,
        "time": _time(snapshot),
        "total": snapshot.images,
        "skipped": snapshot.skipped,
        **_descriptor(view),
        "descriptors": [
            _descriptor(View(view.store, snapshot, d.name)) for d in snapshot.descriptors
        ],
        "partitions": len(snapshot.segments),
        "array_bytes": sum(math.prod(a.shape) * np.dtype(a.dtype).itemsize for a in arrays),
        "quality": QUALITY in snapshot.attributes,
        "thumbnails": THUMBNAIL in snapshot.attributes,
        "metadata": metadata_types(snapshot.sources),
        "sources": [
            {
                "location": source.location,
                "kind": source.kind,
                "images": sum(s.live_images for s in snapshot.segments if s.source == source.id),
                "format": "vectors" if source.has_vectors else source.format or "files",
                "key": source.key,
                "exclude": list(source.exclude),
            }
            for source in snapshot.sources
        ],
    }


def _descriptor(view: View) -> dict[str, Any]:
    model = view.record.model
    return {
        "descriptor": view.record.name,
        "parameters": view.record.spec["parameters"],
        "features": len(view.entropies),
        "selected": len(view.model.columns),
        "dimensions": model.dimensions,
        "metric": model.metric["name"],
        "model": model.id,
        "fitted_on": model.fitted_on,
        "changes_since_fit": model.changes,
        "model_borrowed": model.pinned,
        "approximate": _lists(view) if view.is_approximate else None,
    }


def _lists(view: View) -> dict[str, Any]:
    """The inverted lists. Each measurement is the mean over their layers, weighted by rows."""
    layers = [layer for layer in view.layers if layer]
    measured = [[astuple(each) for each in layer.measured] for layer in layers]
    means = np.average(measured, 0, [layer.rows for layer in layers]).round(6) if layers else ()
    return {
        "layers": len(layers),
        "lists": sum(layer.lists for layer in layers),
        "images": view.images - view.unlisted,
        "unlisted": view.unlisted,
        "measured": [asdict(Measurement(*map(float, row))) for row in means],
    }


def skipped(view: View) -> list[dict[str, str]]:
    partitions = [p for p in view.all_partitions if p.segment.live_rows > p.segment.live_images]
    rows = [row for partition in partitions for row in partition.skipped().to_pylist()]
    rows.sort(key=lambda row: row["path"])
    return [row | {"path": os.fsdecode(row["path"])} for row in rows]


def failed(view: View) -> list[dict[str, str]]:
    rows = read_failures(view.store, view.snapshot.failures).select(["path", "reason"])
    return [row | {"path": os.fsdecode(row["path"])} for row in rows.to_pylist()]


def snapshots(store: Store) -> list[dict[str, Any]]:
    latest = history.salvaged_head(store)
    return [
        {
            "snapshot": snapshot.number,
            "time": _time(snapshot),
            "operation": snapshot.operation,
            "descriptor": snapshot.descriptors[0].name,
            "total": snapshot.total,
        }
        | snapshot.counts
        for snapshot in history.readable(history.read_header, store, latest.oldest, latest.number)
    ]


def _time(snapshot: Header) -> str:
    return datetime.fromtimestamp(snapshot.time, UTC).isoformat(timespec="seconds")
