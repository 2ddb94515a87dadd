"""Making and updating an index."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from cbir_dist.cluster import Cluster
from cbir_dist.errors import UsageError
from cbir_dist.locations import PathLike, StorageOptions, recordable

if TYPE_CHECKING:
    from distributed import Client

    from cbir_dist.api.index import Index
    from cbir_dist.indexing.report import Report


def build(
    sources: Any,
    index: PathLike,
    *,
    descriptor: str | None = None,
    params: Mapping[str, Any] | None = None,
    add_descriptor: str | Iterable[str] = (),
    drop_descriptor: str | Iterable[str] = (),
    change_descriptor: bool = False,
    model_from: Index | PathLike | None = None,
    exclude: str | Iterable[str] | None = None,
    format: Literal["files", "tar", "zip", "parquet"] | None = None,
    image_column: str | None = None,
    vector_column: str | None = None,
    key: str | None = None,
    quality: bool | None = None,
    thumbnails: bool | None = None,
    approximate: bool | None = None,
    refit: Literal["auto", "now", "never"] = "auto",
    max_failed: float = 0.01,
    max_removed: float = 0.5,
    max_bad: float | None = None,
    allow_removal: bool = False,
    repair: bool = False,
    dry_run: bool = False,
    partition_size: int | None = None,
    progress: bool = True,
    storage_options: StorageOptions = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Report:
    """Index images. If the index exists, add the sources to its own and update it.

    Parameters
    ----------
    sources : path, URL or DataFrame, a list of those, or a dict of DataFrames by name
        Folders of images; catalogues, which are tables with a column of paths; and tar, zip or
        Parquet shards, or folders of them.
    index : str or path
        The index's folder or URL.
    descriptor : str, optional
        The descriptor that queries use by default. A new index takes "hybrid", or "fusion" if
        its weights cannot be had.
    params : dict, optional
        Parameters of the descriptors, by "KEY" or "NAME.KEY". The others keep their values.
    add_descriptor, drop_descriptor : str or list of str
        Further descriptors to keep, and ones to stop keeping.
    change_descriptor : bool
        Confirms that an existing index may describe all its images anew.
    model_from : Index or location, optional
        Take the descriptor and model of that index, so that distances compare.
    exclude : str or list of str, optional
        Patterns of files to leave out. They add to those recorded; "" or [] clears those.
    format : {"files", "tar", "zip", "parquet"}, optional
        How to read a new source. By default a folder with shards and no image is read as shards.
    image_column, vector_column : str, optional
        The column of a new Parquet source that holds images as bytes, or ready-made vectors.
    key : str, optional
        The catalogue column that identifies each row. It is recorded; "" goes back to paths.
    quality : bool, optional
        Keep the measures that `Index.audit` and filters use. It is recorded, and is on in a new
        index. Turning it on later reads each image again, and describes none.
    thumbnails : bool, optional
        Keep a small preview of each image, so that galleries need no originals. It is recorded,
        and is off in a new index. Turning it on later costs as much as `quality`.
    approximate : bool, optional
        Also keep the vectors in inverted lists, so that queries can give a `recall` and read only
        a few of them. It is recorded. Turning it on later reads no image.
    refit : {"auto", "now", "never"}
        When to fit the model again. "auto": once 10% of the images have changed.
    max_failed : float
        The share of each source's files that may fail in a run that is still `complete`.
    max_removed : float
        The run stops if it would remove a larger share of a source's images.
    max_bad : float, optional
        The run stops if a larger share of a source's images have become bad files. By default
        a tenth, or five images if that is more.
    allow_removal : bool
        Confirms a run that would stop at `max_removed` or `max_bad`.
    repair : bool
        Check every file of the index first, and make the damaged ones again.
    dry_run : bool
        Only report the plan: read no image and write nothing.
    partition_size : int, optional
        Files in each task. By default chosen from the files' sizes and the cluster's.
    progress : bool
        Show progress: on stderr, or in a notebook as ordinary output.
    storage_options : dict, optional
        Options of the fsspec file system: flat, or keyed by protocol or by URL prefix.
    client, scheduler, workers : Client, str or int, optional
        Where to compute: on a Dask client, at a scheduler's address, or in so many local
        processes. By default on the active Dask client, or else on every local core.

    Returns
    -------
    Report
        Check its `complete`: a run goes on past files that it cannot read.

    Examples
    --------
    >>> cbir_dist.build("photos", "new-index", descriptor="cdh").added
    24
    """
    return _run(**locals())


def update(
    index: PathLike,
    *,
    descriptor: str | None = None,
    params: Mapping[str, Any] | None = None,
    add_descriptor: str | Iterable[str] = (),
    drop_descriptor: str | Iterable[str] = (),
    change_descriptor: bool = False,
    model_from: Index | PathLike | None = None,
    exclude: str | Iterable[str] | None = None,
    format: Literal["files", "tar", "zip", "parquet"] | None = None,
    image_column: str | None = None,
    vector_column: str | None = None,
    key: str | None = None,
    quality: bool | None = None,
    thumbnails: bool | None = None,
    approximate: bool | None = None,
    refit: Literal["auto", "now", "never"] = "auto",
    max_failed: float = 0.01,
    max_removed: float = 0.5,
    max_bad: float | None = None,
    allow_removal: bool = False,
    repair: bool = False,
    dry_run: bool = False,
    partition_size: int | None = None,
    progress: bool = True,
    storage_options: StorageOptions = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Report:
    """Bring an index up to date with its sources. The parameters are those of `build`.

    Returns
    -------
    Report

    Examples
    --------
    >>> cbir_dist.update("index").unchanged
    24
    """
    return _run([], is_update=True, **locals())


def _run(sources: Any, index: PathLike, is_update: bool = False, **options: Any) -> Report:
    """`options` are the keyword arguments of `build`. Most are fields of `Request` as they are."""
    started = time.monotonic()
    locations, frames = ([], {}) if is_update else _locations_and_frames(sources)
    cluster = Cluster(options.pop("client"), options.pop("scheduler"), options.pop("workers"))
    with cluster.starting(options["progress"]) as connect:
        # Imported here, while the local workers start.
        from cbir_dist.api.index import view_of
        from cbir_dist.indexing import pipeline
        from cbir_dist.indexing.request import Request
        from cbir_dist.sources.catalogue import load_catalogue
        from cbir_dist.store import Store, history

        store = Store.at(index, options.pop("storage_options"))
        exclude, other = options.pop("exclude"), options.pop("model_from")
        # Rows of ready-made vectors need no paths. An index of them has no image attributes.
        has_vectors = options["vector_column"] or (
            frames and history.latest_number(store) and not history.salvaged_head(store).attributes
        )
        if not has_vectors:
            frames = {name: load_catalogue(frame, for_index=True) for name, frame in frames.items()}
        request = Request(
            sources=tuple(locations),
            dataframes=frames,
            exclude=None if exclude is None else _texts(exclude),
            add_descriptors=_texts(options.pop("add_descriptor")),
            drop_descriptors=_texts(options.pop("drop_descriptor")),
            params=dict(options.pop("params") or {}),
            model_from=None if other is None else view_of(other, store.storage_options),
            **options,
        )
        if not history.latest_number(store):
            if not (locations or frames):
                raise history.no_index(store)
            store.check_unused()
        report = pipeline.run(connect(), store, request)
    _warn_about(report)
    return replace(report, seconds=round(time.monotonic() - started, 3))


def _warn_about(report: Report) -> None:
    log = logging.getLogger("cbir_dist")
    for change in report.columns:
        log.warning(
            "The column %r of %r %s; check the filters that use it.",
            change["column"],
            change["source"],
            f"was {change['was']} and is now {change['now']}" if change["now"] else "is gone",
        )
    if not report.complete:
        place, reason = next(iter(report.failures.items()))
        log.warning(
            "The run is incomplete: %s could not be listed or read (%s). "
            "Nothing unseen was removed, and the next run tries again.",
            ascii(place),
            reason,
        )


def _locations_and_frames(sources: Any) -> tuple[list[str], dict[str, Any]]:
    if isinstance(sources, Mapping) and sources:
        return [], {str(name): frame for name, frame in sources.items()}
    items = list(sources) if isinstance(sources, list | tuple | Mapping | Iterator) else [sources]
    locations = [recordable(item) for item in items if isinstance(item, str | os.PathLike)]
    frames = [item for item in items if not isinstance(item, str | os.PathLike)]
    if not items:
        raise UsageError("There is no source; give a folder, a catalogue or a DataFrame.")
    if len(frames) > 1:
        raise UsageError("Several DataFrames need names to tell them apart; give them in a dict.")
    return locations, dict(zip(["default"], frames, strict=False))


def _texts(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())
