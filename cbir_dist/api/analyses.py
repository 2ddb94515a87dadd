"""The tables that `Index.audit`, `diff`, `clusters` and `sample` return."""

import logging
import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from cbir_dist.api.image_table import ImageTable
from cbir_dist.api.inputs import check_count
from cbir_dist.arrays import Array
from cbir_dist.cluster import Cluster, Runner
from cbir_dist.errors import UsageError
from cbir_dist.search.group_column import GroupColumn
from cbir_dist.search.subset import rows_of
from cbir_dist.store import View
from cbir_dist.store.user_columns import metadata_types


class Audit(ImageTable):
    """An `ImageTable` with a row for each issue of each image, the worst of an issue first.

    Its own columns are `issue`, a `score` from 0 to 1, and for a wrong label a `suggested` one.

    Attributes
    ----------
    images : int
        The number of images that were audited.
    unmeasured : int
        Those of them that lack quality measures, and so were not checked for faults of pixels.
    """

    def __init__(self, table: pa.Table, view: View, options: Mapping[str, object]) -> None:
        self.images = view.images
        self.unmeasured = sum(
            p.segment.live_images
            for p in view.partitions
            if not (p.has_quality or p.source.has_vectors)
        )
        types = metadata_types(view.snapshot.sources)
        super().__init__(table, types, "Audit", partial(_gallery, view, options, "issue"))

    def __repr__(self) -> str:
        return f"<Audit: {len(self):,} issues in {self.images:,} images>"

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each `issue` that occurs."""
        return _counts(self._table["issue"])


class Diff(ImageTable):
    """An `ImageTable` of the images that differ between two snapshots.

    Attributes
    ----------
    old, new : int
        The numbers of the snapshots.
    """

    def __init__(
        self, table: pa.Table, types: dict[str, str], old: int, new: View, where: str | None
    ) -> None:
        self.old, self.new = old, new.snapshot.number
        title = f"Changes from snapshot {self.old} to {self.new}"
        super().__init__(table, types, title, partial(_gallery, new, {"where": where}, "change"))

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each `change` that occurs."""
        return _counts(self._table["change"])


def audit(runner: Runner, view: View, label: str | None, where: str | None) -> Audit:
    from cbir_dist.analysis.audit import find_issues

    table = find_issues(runner, view, None if label is None else GroupColumn.of(view, label))
    found = Audit(table, view, {"descriptor": view.record.name, "label": label, "where": where})
    if found.unmeasured:
        logging.getLogger("cbir_dist").warning(
            "%s of the images lack quality measures, so they were not checked for being blurry, "
            "dark, overexposed or blank. Run `cbir update INDEX --quality`, which reads them "
            "again and describes none.",
            f"{found.unmeasured:,}",
        )
    return found


def diff(runner: Runner, view: View, old: int | None, new: int | None, where: str | None) -> Diff:
    from cbir_dist.analysis.snapshot_diff import differences, snapshots_to_compare

    before, after = snapshots_to_compare(view, old, new)
    types = metadata_types([*after.snapshot.sources, *before.snapshot.sources])
    table = differences(runner, before, after, where, types)
    return Diff(table, types, before.snapshot.number, after, where)


def clusters(cluster: Cluster, view: View, k: int | None, where: str | None) -> ImageTable:
    from cbir_dist.analysis.kmeans import in_cluster_order, kmeans

    k = min(math.ceil(math.sqrt(view.images / 2)), 100) if k is None else _cluster_count("k", k)
    with cluster.connect() as client:
        found = in_cluster_order(kmeans(client, view, k))
        rows = rows_of(Runner(client), view, found["id"])
    return _table(
        view, where, "Clusters", rows, cluster=found["centre"], distance=found["distance"]
    )


def sample(cluster: Cluster, view: View, n: int, where: str | None) -> ImageTable:
    from cbir_dist.analysis.kmeans import in_cluster_order, kmeans, representatives

    n = _cluster_count("n", n)
    with cluster.connect() as client:
        found = in_cluster_order(kmeans(client, view, n))
        chosen = representatives(found, n)
        rows = rows_of(Runner(client), view, chosen["id"])
    sizes = np.bincount(found["centre"])[chosen["centre"]]
    return _table(view, where, "Sample", rows, cluster_size=sizes)


def _counts(column: pa.ChunkedArray) -> dict[str, int]:
    return {row["values"]: row["counts"] for row in column.value_counts().to_pylist()}


def _cluster_count(name: str, count: int) -> int:
    from cbir_dist.analysis.kmeans import MAX_CENTRES

    check_count(name, count)
    if count > MAX_CENTRES:
        raise UsageError(f"{count:,} is too many; ask for at most {MAX_CENTRES:,}.")
    return int(count)


def _table(view: View, where: str | None, title: str, rows: pa.Table, **own: Array) -> ImageTable:
    table = pa.table({"path": rows["path"]} | own | {n: rows[n] for n in rows.column_names})
    options = {"descriptor": view.record.name, "where": where}
    gallery = partial(_gallery, view, options, "cluster" if "cluster" in own else None)
    return ImageTable(table, metadata_types(view.snapshot.sources), title, gallery)


def _gallery(
    view: View,
    options: Mapping[str, object],
    by: str | None,
    rows: pa.Table,
    limit: int,
    title: str | None,
) -> str:
    from cbir_dist.display.gallery import rows_gallery
    from cbir_dist.display.rendering import page_facts

    return rows_gallery(rows, by, view.reader, limit, title, page_facts(view, options))
