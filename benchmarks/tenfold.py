"""Listing, diff and reduction at ten times an index.

The source is ten links to that index's folder. Each copy of its rows has a table of its own, and
shares the arrays.
"""

import os
import shutil
from pathlib import Path

import pyarrow.compute as pc
from msgspec.structs import replace

from benchmarks.harness import CORES, fresh, seconds, table, watched
from cbir_dist.cluster import Cluster
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.fit import fit_model
from cbir_dist.indexing.specs import FeatureSpec
from cbir_dist.store import Store, View, history
from cbir_dist.store.store import new_name

COPIES = 10


def multiplied(original):
    root, store = fresh("links"), Store.at(fresh("tenfold"))
    shutil.copytree(original, store.location, copy_function=os.link)
    snapshot, segments = history.head(store), []
    (source,) = snapshot.sources
    root.mkdir()
    for copy in range(COPIES):
        Path(root, str(copy)).symlink_to(source.location)
        for segment in snapshot.segments:
            rows, folder = store.read_table(segment.table), new_name("segments/0000000000")
            prefix = b"%d/" % copy
            paths = pc.binary_replace_slice(rows["path"], 0, 0, prefix)
            file = store.write_table(f"{folder}/rows.parquet", rows.set_column(0, "path", paths))
            ends = {end: prefix + getattr(segment, end) for end in ("first_path", "last_path")}
            segments.append(replace(segment, folder=folder, table=file, **ends))
    sources = (replace(source, location=str(root), mounts=()),)
    state = replace(snapshot, sources=sources, segments=tuple(segments))
    return View(store, history.commit(store, snapshot.number, state, "update"))


def tenfold(original):
    view = multiplied(original)
    store, snapshot = view.store, view.snapshot
    with table(f"{view.images:,} rows", "step", "seconds", "client MB", "worker MB") as row:
        costs = watched("update", store.location, "--dry-run", "--json")
        assert (costs.report["unchanged"], costs.report["added"]) == (view.images, 0), costs
        row("`cbir update --dry-run`: listing and diff", costs.seconds, costs.client, costs.worker)
        context = TaskContext(store, store.initialise(), snapshot.number)
        spec = FeatureSpec(view.descriptor, view.record.fingerprint, view.record.assets)
        with Cluster(workers=CORES).connect() as client:
            row("reduction", seconds(fit_model, client, context, spec, snapshot.segments), "", "")
    fresh("tenfold")
