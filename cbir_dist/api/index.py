"""`Index` and the documentation of its methods. Each hands its work to another module."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from cbir_dist.api import analyses, info
from cbir_dist.api.duplicates import Duplicates, find_copies
from cbir_dist.api.image_table import ImageTable
from cbir_dist.api.inputs import (
    Embedder,
    as_list,
    as_vectors,
    check_count,
    ids_of,
    indexed_queries,
    path_resolver,
)
from cbir_dist.api.results import Hit, Query, Results
from cbir_dist.api.search_options import SearchOptions
from cbir_dist.api.text_queries import as_texts, embed_texts, text_descriptor, with_texts
from cbir_dist.arrays import Floats
from cbir_dist.cluster import Cluster, Runner
from cbir_dist.cluster.connect import connect_to_scheduler
from cbir_dist.errors import UsageError
from cbir_dist.images.decode import Region
from cbir_dist.locations import PathLike, StorageOptions, absolute
from cbir_dist.search import Searcher, feedback
from cbir_dist.search.search_request import checked_recall
from cbir_dist.search.subset import subset
from cbir_dist.store import Store, View
from cbir_dist.store.view import cached_view

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    from distributed import Client

    from cbir_dist.analysis.evaluation import Evaluation


def open_index(
    location: PathLike,
    *,
    snapshot: int | None = None,
    using: str | None = None,
    storage_options: StorageOptions = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Index:
    """Open an index for reading.

    Parameters
    ----------
    location : str or path
        The index's folder or URL.
    snapshot : int, optional
        An earlier snapshot to open. By default the latest.
    using : str, optional
        The descriptor for calls that name none. By default the index's first.
    storage_options : dict, optional
        Options of the fsspec file system: flat, or keyed by protocol or by URL prefix.
    client, scheduler, workers : Client, str or int, optional
        Where queries run: on a Dask client, at a scheduler's address, or on so many threads of
        this process. By default on the active Dask client, or else on a thread for each core.

    Returns
    -------
    Index

    Examples
    --------
    >>> len(cbir_dist.open_index("index"))
    24
    """
    cluster = Cluster(client, scheduler, workers)
    return Index(View.open(Store.at(location, storage_options), snapshot, using), cluster)


class Index:
    """A read-only handle on one snapshot of an index, made by `open_index`.

    Its answers stay the same, whatever is written to the index, until `refresh`. It can be
    pickled, so a Dask task can use it. `len(index)` counts its images. The `using` argument of a
    method names the descriptor to use, where the index has several, and `where` is a SQL condition
    that limits it to some images.
    """

    def __init__(self, view: View, cluster: Cluster) -> None:
        self._threads = cluster.workers or pa.cpu_count()
        self._client = cluster.existing_client()
        self._release = None
        if cluster.scheduler is not None:
            self._client = connect_to_scheduler(cluster.scheduler)
            self._release = weakref.finalize(self, self._client.close)
        self._cluster = Cluster(self._client) if self._client else cluster
        self._runner = Runner(self._client, self._threads)
        self._use(view)

    def _use(self, view: View) -> None:
        self._searcher = Searcher(view, self._client, self._threads)
        self._embed = Embedder(self._searcher, self._threads)
        self._others: dict[str, Index] = {}

    def _using(self, descriptor: str | None) -> Index:
        """The same snapshot and cluster, searched by another descriptor."""
        if descriptor is None or descriptor == self._view.record.name:
            return self
        if descriptor not in self._others:
            view = View(self._view.store, self._view.snapshot, descriptor)
            self._others[descriptor] = Index(
                view, Cluster(self._client, workers=None if self._client else self._threads)
            )
        return self._others[descriptor]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the same snapshot, and searches in its own process on one thread."""
        view = self._view
        return _reopened, (view.store, view.snapshot.number, view.snapshot.run, view.using)

    @property
    def _view(self) -> View:
        return self._searcher.view

    @property
    def location(self) -> str:
        """The index's absolute path or URL."""
        return self._view.store.location

    @property
    def snapshot(self) -> int:
        """The number of the open snapshot."""
        return self._view.snapshot.number

    def __len__(self) -> int:
        return self._view.images

    def __repr__(self) -> str:
        name = self._view.record.name
        return f"<Index {self.location!r}: {len(self):,} images, {name}, snapshot {self.snapshot}>"

    def _repr_html_(self) -> str:
        from cbir_dist.display.rendering import render

        return render("index.html", info=self.info())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection to a `scheduler`, as leaving a `with` block does."""
        if self._release is not None:
            self._release()

    def refresh(self) -> Self:
        """Move on to the latest snapshot, and return this index."""
        if not self._view.is_latest():
            self._use(View.open(self._view.store, using=self._view.using))
        return self

    def query(
        self,
        image: Any = None,
        k: int = 12,
        *,
        text: str | Iterable[str] | None = None,
        under: PathLike | None = None,
        where: str | None = None,
        max_distance: float | None = None,
        recall: float | None = None,
        group_by: str | None = None,
        exclude_self: bool = False,
        region: Region | None = None,
        like: Any = None,
        unlike: Any = None,
        expand: bool = False,
        skip_bad: bool = False,
        using: str | None = None,
    ) -> Results:
        """Find the k indexed images nearest to an image or a text, or to each of a list of them.

        Parameters
        ----------
        image : image or list of images, optional
            A path, URL, bytes, open file, array or PIL image; or a `Hit` or id, which is not read.
        k : int
            Results for each query.
        text : str or list of str, optional
            Words to search for, by the index's descriptor that reads text. With images, each
            image is combined with each text.
        under : str or path, optional
            Search only below this folder.
        where : str, optional
            Search only where this SQL condition holds.
        max_distance : float, optional
            Return nothing farther than this.
        recall : float, optional
            Search approximately, and find at least this share of the true k nearest on average.
            The index must have been made with `approximate=True`. Distances stay exact.
        group_by : str, optional
            A metadata column, or "folder": return the best hit of each of the k nearest groups.
        exclude_self : bool
            Leave out the indexed image that has the query's path.
        region : (left, top, right, bottom), optional
            Use only these pixels of the image.
        like, unlike : image or list of images, optional
            Images to move the query towards and away from. Those unlike are never returned.
        expand : bool
            Search again with the mean of the query and its first results.
        skip_bad : bool
            List unusable images in `Results.failed`, and answer for the others.

        Returns
        -------
        Results
            Nearest first, with ties ordered by path.

        Examples
        --------
        >>> hits = index.query("photos/red/000.jpg", k=3, where="width > 10")
        >>> len(hits), Path(hits[0].path).name
        (3, '000.jpg')
        """
        if image is None and (text is None or region is not None):
            raise UsageError("Give an image to search for, or only words with text=.")
        texts = None if text is None else as_texts(text)
        index = self._using(using if texts is None else text_descriptor(self._view, using))
        given = index._embed(() if image is None else image, region, skip_bad)
        liked, unliked = (
            index._embed(() if marked is None else marked) for marked in (like, unlike)
        )
        metric, marks = index._view.metric, (liked.vectors, unliked.vectors)
        if texts is None:
            vectors = feedback.steer(metric, given.vectors, *marks)
        else:
            given, words = with_texts(index._view, None if image is None else given, texts)
            vectors = feedback.steer_texts(metric, words, given.vectors, *marks)
        rejected = _locations(unliked.queries)
        excluded = [rejected | _locations([q] if exclude_self else []) for q in given.queries]
        search = SearchOptions(k, under, where, max_distance, recall, group_by)
        request = search.request(index._view, vectors)
        if expand:
            wider = feedback.expand(index._searcher, request, excluded, texts is not None)
            request = replace(request, queries=wider)
        hits = search.hits(index._searcher, request, excluded)
        options = {
            "descriptor": index._view.record.name,
            "under": under,
            "where": where,
            "max distance": max_distance,
            "recall": recall,
            "group by": group_by,
            "exclude self": exclude_self,
            "region": region,
            "liked": len(liked.queries) or None,
            "unliked": len(unliked.queries) or None,
            "expand": expand,
        }
        return Results(self._view, given.queries, hits, given.failed, options)

    def search(
        self,
        vectors: Any,
        k: int = 12,
        *,
        under: PathLike | None = None,
        where: str | None = None,
        max_distance: float | None = None,
        recall: float | None = None,
        group_by: str | None = None,
        model: str | None = None,
        using: str | None = None,
    ) -> Results:
        """Like `query`, for search vectors.

        Parameters
        ----------
        vectors : array of shape (n, d)
            From `embed`, or rows of `vectors()`.
        k, under, where, max_distance, recall, group_by
            As for `query`.
        model : str, optional
            The `info()["model"]` that the vectors come from. Any other model refuses them.

        Returns
        -------
        Results

        Examples
        --------
        >>> len(index.search(index.embed("photos/red/000.jpg"), k=5))
        5
        """
        index = self._using(using)
        queries = as_vectors(index._view, vectors, model)
        search = SearchOptions(k, under, where, max_distance, recall, group_by)
        hits = search.hits(index._searcher, search.request(index._view, queries))
        return Results(self._view, [Query(position) for position in range(len(queries))], hits)

    def embed(
        self,
        image: Any = None,
        *,
        text: str | Iterable[str] | None = None,
        using: str | None = None,
    ) -> Floats:
        """The search vectors, shape (n, d), of images or of texts, in any form of `query`.

        Those of texts belong to the descriptor that reads text, so give `search` its name.
        """
        if (image is None) == (text is None):
            raise UsageError("Give either an image or text=; query() combines the two.")
        if text is None:
            return self._using(using)._embed(image).vectors
        return embed_texts(self._using(text_descriptor(self._view, using))._view, as_texts(text))

    def find(
        self, images: PathLike | int | Hit | Iterable[PathLike | int | Hit] = (), *, key: Any = None
    ) -> Results:
        """Look up indexed images without reading them.

        Parameters
        ----------
        images : path, id or Hit, or a list of them
        key : str or int, or a list of them, optional
            Values of the column that was given to `build` as `key`.

        Returns
        -------
        Results
            Each image as its own only hit.
        """
        ids = ids_of(self._searcher, as_list(images), path_resolver(self._view))
        if key is not None:
            ids += self._searcher.ids_by_key(as_list(key))
        rows = self._searcher.rows(ids)
        rows = rows.append_column("query", pa.array(np.arange(len(rows))))
        rows = rows.append_column("distance", pa.array(np.zeros(len(rows), np.float32)))
        return Results(self._view, indexed_queries(rows), rows)

    def read(self, image: PathLike | int | Hit) -> bytes:
        """The bytes of an image's file, or of its member of a shard, as they are now.

        Parameters
        ----------
        image : path, id or Hit
        """
        if not isinstance(image, str | os.PathLike):
            image = image.path if isinstance(image, Hit) else self.find(image).paths[0]
        return self._view.reader.read(absolute(image))

    def evaluate(
        self,
        labels: Any = "folder",
        k: int = 12,
        *,
        where: str | None = None,
        count_query: bool = False,
        expand: bool = False,
        max_queries: int = 10_000,
        progress: bool = False,
        using: str | None = None,
    ) -> Evaluation:
        """Measure precision, recall, F and mAP, with each labelled image as a query.

        Parameters
        ----------
        labels : "folder", column, path, DataFrame, dict or Series
            Each image's folder name; a metadata column; a table with the columns path and label;
            or labels by path.
        k : int
            Results for each query.
        where : str, optional
            Use only these images, as queries and as results.
        count_query : bool
            Count an image among its own results, as papers do.
        expand : bool
            As for `query`.
        max_queries : int
            Use an evenly spaced sample of at most so many queries.
        progress : bool
            Show progress on stderr.

        Returns
        -------
        Evaluation
            `precision`, `recall`, `f` and `map`, and the same for each of its `classes`.

        Examples
        --------
        >>> sorted(index.evaluate(k=4).classes)
        ['blue', 'green', 'red']
        """
        from cbir_dist.analysis.evaluation import evaluate

        check_count("k", k)
        check_count("The number of queries", max_queries)
        searcher, chosen = self._using(using)._searcher, self._subset(where, using)
        return evaluate(searcher, chosen, labels, k, count_query, expand, max_queries, progress)

    def evaluation_html(self, evaluation: Evaluation, *, using: str | None = None) -> str:
        """One self-contained page of charts: what `evaluate` found, and each column's entropy."""
        from cbir_dist.display.charts import evaluation_page

        return evaluation_page(evaluation.to_dict(), self._using(using)._view)

    def duplicates(
        self,
        against: Index | PathLike | None = None,
        threshold: float | None = None,
        prefer: PathLike | Sequence[PathLike] = (),
        *,
        spare: str = "copies",
        across: str | None = None,
        where: str | None = None,
    ) -> Duplicates:
        """Group exact and near copies, and mark the files to keep. Nothing is deleted.

        Parameters
        ----------
        against : Index or location, optional
            Another index. Only groups with a file in each of the two are returned.
        threshold : float, optional
            The greatest distance of a near copy, from 0 to 1.
        prefer : path or list of paths
            Folders whose copies are kept first, in order.
        spare : {"copies", "all"}
            "copies" marks a file as spare only if a kept file, read now, shows all that it shows.
            "all" keeps one file of each group, as for a training set.
        across : str, optional
            A metadata column, such as "split". Only groups with several values are returned.
        where : str, optional
            Compare only these images of this index.

        Returns
        -------
        Duplicates
        """
        other = None if against is None else view_of(against, self._view.store.storage_options)
        return find_copies(
            self._cluster, self._runner, self._view, other, across, where, threshold, prefer, spare
        )

    def audit(
        self, label: str | None = None, *, where: str | None = None, using: str | None = None
    ) -> analyses.Audit:
        """Find faulty images, outliers and wrong labels. No image is read.

        Parameters
        ----------
        label : str, optional
            A metadata column, or "folder": also look for images whose label is wrong.
        where : str, optional
            Audit only these images, and compare them only with each other.

        Returns
        -------
        Audit

        Examples
        --------
        >>> "mislabelled" in index.audit("folder").counts
        False
        """
        return analyses.audit(self._runner, self._subset(where, using), label, where)

    def clusters(
        self, k: int | None = None, *, where: str | None = None, using: str | None = None
    ) -> ImageTable:
        """Sort the images into k clusters of similar ones; by default into at most 100.

        The rows have a `cluster`, from 1 for the largest, and a `distance` to its centre.

        Examples
        --------
        >>> sorted({row["cluster"] for row in index.clusters(3)})
        [1, 2, 3]
        """
        return analyses.clusters(self._cluster, self._subset(where, using), k, where)

    def sample(self, n: int, *, where: str | None = None, using: str | None = None) -> ImageTable:
        """Choose n images that cover the collection: the most central one of each of n clusters."""
        return analyses.sample(self._cluster, self._subset(where, using), n, where)

    def diff(
        self, old: int | None = None, new: int | None = None, *, where: str | None = None
    ) -> analyses.Diff:
        """The images that were added, removed, moved, or changed in content or in metadata.

        Parameters
        ----------
        old, new : int, optional
            Numbers of snapshots. By default, the last update up to the open snapshot.
        where : str, optional
            List only the images for which this SQL condition holds.

        Returns
        -------
        Diff

        Examples
        --------
        >>> index.diff(0, 1).counts
        {'added': 24}
        """
        return analyses.diff(self._runner, self._view, old, new, where)

    def images(self, *, where: str | None = None) -> dd.DataFrame:
        """A Dask DataFrame of the images, row for row with `features` and `vectors`."""
        from cbir_dist.export import collections

        return collections.images(self._subset(where))

    def features(self, *, where: str | None = None, using: str | None = None) -> da.Array:
        """A Dask array of the descriptor's raw features, a row for each image."""
        from cbir_dist.export import collections

        return collections.features(self._subset(where, using))

    def vectors(self, *, where: str | None = None, using: str | None = None) -> da.Array:
        """A Dask array of the search vectors, a row for each image."""
        from cbir_dist.export import collections

        return collections.vectors(self._subset(where, using))

    def neighbours(
        self,
        k: int = 12,
        *,
        recall: float | None = None,
        where: str | None = None,
        using: str | None = None,
    ) -> dd.DataFrame:
        """A Dask DataFrame of each image's k nearest others.

        Its cost is quadratic, unless it has a `recall` as `query` does. The images then come in
        no particular order.
        """
        from cbir_dist.export import collections

        check_count("k", k)
        view = self._subset(where, using)
        return collections.neighbours(view, k, checked_recall(view, recall))

    def export(
        self,
        folder: PathLike,
        *,
        features: bool = False,
        where: str | None = None,
        using: str | None = None,
    ) -> int:
        """Write the images and their search vectors as plain Parquet, and return their number.

        Parameters
        ----------
        folder : str or path
            A new or empty folder, or its URL.
        features : bool
            Add the raw features.
        where : str, optional
            Write only these images.
        """
        from cbir_dist.export.parquet import export

        export(view := self._subset(where, using), folder, features, self._runner)
        return view.images

    def info(self, *, using: str | None = None) -> dict[str, Any]:
        """A summary of the snapshot, as plain data."""
        return info.summary(self._using(using)._view)

    def skipped(self) -> list[dict[str, str]]:
        """The path and reason of each file that is not a usable image."""
        return info.skipped(self._view)

    def failed(self) -> list[dict[str, str]]:
        """The path and reason of each location that the last update could not list or read."""
        return info.failed(self._view)

    def history(self) -> list[dict[str, Any]]:
        """The snapshots that can still be opened, oldest first."""
        return info.snapshots(self._view.store)

    def _subset(self, where: str | None, using: str | None = None) -> View:
        return subset(self._runner, self._using(using)._view, where)


def _reopened(store: Store, number: int, run: str, using: str | None) -> Index:
    return Index(cached_view(store, number, run, using), Cluster(workers=1))


def view_of(index: Index | PathLike, storage_options: StorageOptions = None) -> View:
    """The snapshot that an open index shows, or the latest one at a location."""
    if isinstance(index, Index):
        return index._view
    if not isinstance(index, str | os.PathLike):
        raise UsageError(f"A {type(index).__name__} is no index; give its location, or an Index.")
    return View.open(Store.at(index, storage_options))


def _locations(queries: Iterable[Query]) -> set[bytes]:
    return {os.fsencode(query.location) for query in queries if query.location}
