"""Making and updating an index."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from cbir_dist.cluster import Cluster
from cbir_dist.errors import UsageError
from cbir_dist.locations import PathLike, StorageOptions, recordable

if TYPE_CHECKING:
    from distributed import Client

    from cbir_dist.api.index import Index
    from cbir_dist.indexing.report import Report
    from cbir_dist.indexing.request import Refit


class Options(TypedDict, total=False):
    """The keyword arguments of `build` and `update`."""

    #: The descriptor's name, and its parameters. By default those of the index.
    descriptor: str | None
    params: Mapping[str, Any] | None
    #: Further descriptors to keep beside those, and ones to stop keeping.
    add_descriptor: str | Iterable[str]
    drop_descriptor: str | Iterable[str]
    #: Confirms that an existing index may describe all its images anew.
    change_descriptor: bool
    #: Another index, whose descriptor and model this one takes, so that distances compare.
    model_from: Index | PathLike | None
    #: Patterns of files to leave out. They add to those recorded; "" or [] clears those.
    exclude: Iterable[str] | None
    refit: Refit
    #: Confirms that most of a source's images may be removed.
    allow_removal: bool
    #: Check every file of the index first, and make the damaged ones again.
    repair: bool
    dry_run: bool
    #: Files in a partition. By default chosen from the files' sizes and the cluster's.
    partition_size: int | None
    progress: bool
    storage_options: StorageOptions
    #: Where to compute; see `Cluster`.
    client: Client | None
    scheduler: str | None
    workers: int | None


def build(sources: Any, index: PathLike, **options: Unpack[Options]) -> Report:
    """Index images. If the index exists, add the sources to its own and update it.

    `sources` is a folder, a catalogue file or a DataFrame of paths; or a list of those; or a dict
    of DataFrames by name. See `Options` for the keyword arguments.

    >>> report = build("s3://photos/raw", "s3://photos/index")  # doctest: +SKIP
    """
    if isinstance(sources, Mapping) and sources:
        return _run([], {str(name): frame for name, frame in sources.items()}, index, options)
    items = list(sources) if isinstance(sources, list | tuple | Mapping | Iterator) else [sources]
    locations = [recordable(item) for item in items if isinstance(item, str | os.PathLike)]
    frames = [item for item in items if not isinstance(item, str | os.PathLike)]
    if not items:
        raise UsageError("There is no source; give a folder, a catalogue or a DataFrame.")
    if len(frames) > 1:
        raise UsageError("Several DataFrames need names to tell them apart; give them in a dict.")
    return _run(locations, dict(zip(["default"], frames, strict=False)), index, options)


def update(index: PathLike, **options: Unpack[Options]) -> Report:
    """Bring an index up to date with its sources. See `Options` for the keyword arguments."""
    return _run([], {}, index, options)


def _run(sources: list[str], frames: dict[str, Any], index: PathLike, options: Options) -> Report:
    started = time.monotonic()
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        known = ", ".join(sorted(Options.__optional_keys__))
        raise UsageError(f"There is no option {unknown[0]!r}; choose from {known}.")
    cluster = Cluster(options.get("client"), options.get("scheduler"), options.get("workers"))
    with cluster.starting() as connect:
        # Imported here, while the local workers start.
        from cbir_dist.api.index import view_of
        from cbir_dist.indexing import pipeline
        from cbir_dist.indexing.request import Request
        from cbir_dist.sources.catalogue import load_catalogue
        from cbir_dist.store import Store, history

        store = Store.at(index, options.get("storage_options"))
        exclude, lender = options.get("exclude"), options.get("model_from")
        request = Request(
            sources=tuple(sources),
            dataframes={name: load_catalogue(frame) for name, frame in frames.items()},
            exclude=None if exclude is None else _texts(exclude),
            descriptor=options.get("descriptor"),
            add_descriptors=_texts(options.get("add_descriptor", ())),
            drop_descriptors=_texts(options.get("drop_descriptor", ())),
            params=dict(options.get("params") or {}),
            change_descriptor=options.get("change_descriptor", False),
            model_from=None if lender is None else view_of(lender, store.storage_options),
            refit=options.get("refit", "auto"),
            allow_removal=options.get("allow_removal", False),
            repair=options.get("repair", False),
            dry_run=options.get("dry_run", False),
            partition_size=options.get("partition_size"),
            progress=options.get("progress", True),
        )
        if not history.latest_number(store):
            if not (sources or frames):
                raise history.no_index(store)
            store.check_unused()
        report = pipeline.run(connect(), store, request)
    if not report.complete:
        place, reason = next(iter(report.failures.items()))
        logging.getLogger("cbir_dist").warning(
            "The run is incomplete: %s could not be listed or read (%s). "
            "Nothing unseen was removed, and the next run tries again.",
            ascii(place),
            reason,
        )
    return replace(report, seconds=round(time.monotonic() - started, 3))


def _texts(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())
