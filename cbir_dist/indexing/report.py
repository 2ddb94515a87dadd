"""What a run did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from typing import Any

from cbir_dist.indexing.changes import Changes, keyed_sources
from cbir_dist.indexing.list_sources import SourceListing
from cbir_dist.indexing.start import StartState
from cbir_dist.store import Segment, Snapshot

NAMED_FAILURES = 20


@dataclass(frozen=True)
class Report:
    """What `build` or `update` did. docs/updates.md defines each count exactly.

    Attributes
    ----------
    added, changed, moved, removed, unchanged, total : int
        Images, by what happened to them, and all that are now searchable.
    skipped, failed : int
        Files that are not usable images, and files that could not be read.
    complete : bool
        False if a folder could not be listed, or more than 1% of a source's files failed.
    snapshot, seconds : int, float
        The latest snapshot after the run, and the run's wall time.
    refitted, dry_run : bool
        Whether a model was fitted again, and whether this was only a plan.
    read, decoded, adopted : int
        Files whose bytes were asked for, files decoded, and rows taken over from a killed run.
    ignored : dict
        Counts of the files left out, by extension or by rule.
    failures : dict
        The reason for each of the first locations that could not be listed or read.
    columns : list of dict
        Metadata columns that have vanished or changed type: `source`, `column`, and the types
        `was` and `now`, which is None for a column that is gone.
    """

    added: int
    changed: int
    moved: int
    removed: int
    unchanged: int
    skipped: int
    failed: int
    total: int
    snapshot: int
    seconds: float
    complete: bool
    refitted: bool
    dry_run: bool
    read: int
    decoded: int
    adopted: int
    ignored: dict[str, int]
    failures: dict[str, str]
    columns: list[dict[str, str | None]]

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain data, as `--json` prints them."""
        return asdict(self)


def report(
    start: StartState,
    listings: Sequence[SourceListing],
    changes: Changes,
    segments: Sequence[Segment],
    snapshot: Snapshot | None,
) -> Report:
    """`snapshot` is the latest once the run is over, or None for a dry run."""
    return Report(
        **counts_of(start, listings, changes, segments),
        snapshot=snapshot.number if snapshot else start.number,
        seconds=0.0,  # the caller knows when it started
        complete=all(_is_complete(listing, changes, start.max_failed) for listing in listings),
        refitted=snapshot is not None and start.is_refitted_by(snapshot.descriptors),
        dry_run=snapshot is None,
        read=changes.read,
        decoded=changes.decoded,
        adopted=max(changes.adopted - sum(segment.rows for segment in start.from_shards), 0),
        ignored=ignored_in(listings),
        failures=dict(islice(all_failures(listings, changes).items(), NAMED_FAILURES)),
        columns=_changed_columns(start, listings),
    )


def _changed_columns(
    start: StartState, listings: Sequence[SourceListing]
) -> list[dict[str, str | None]]:
    before = {source.id: source.columns for source in start.head.sources} if start.head else {}
    return [
        {"source": source.location, "column": name, "was": was, "now": source.columns.get(name)}
        for source in (listing.source for listing in listings)
        for name, was in before.get(source.id, {}).items()
        if source.columns.get(name) != was
    ]


def ignored_in(listings: Sequence[SourceListing]) -> dict[str, int]:
    """The commonest first."""
    return dict(sum((item.ignored for item in listings), Counter[str]()).most_common())


def all_failures(listings: Sequence[SourceListing], changes: Changes) -> dict[str, str]:
    """The gravest first: folders and files that were not listed, reads, then dangling links."""
    unlisted = (listing.place(path) for listing in listings for path in listing.failed_paths())
    others = (listing.place(path) for listing in listings for path in listing.unlisted)
    return dict(chain(unlisted, changes.failures, others))


def counts_of(
    start: StartState,
    listings: Sequence[SourceListing],
    changes: Changes,
    segments: Sequence[Segment],
) -> dict[str, int]:
    total = sum(segment.live_images for segment in segments) + changes.expected
    before = start.head.sources if start.head else ()
    pairs = changes.pairs(keyed_sources(before, (listing.source for listing in listings)))
    added = changes.arrival_count + changes.expected - pairs
    removed = sum(segment.live_images for segment in start.segments) + added - total
    # Stale rows that lack a column are removed too, although their files have not gone.
    stale = changes.stale - (removed + pairs - len(changes.departures()))
    return {
        "added": added,
        "changed": changes.changed - changes.renamed,
        "moved": pairs + changes.renamed,
        "removed": removed,
        "unchanged": total - added - changes.changed - pairs - stale,
        "skipped": sum(segment.live_rows - segment.live_images for segment in segments),
        "failed": changes.failed_in() + sum(len(item.failed_files()) for item in listings),
        "total": total,
    }


def _is_complete(listing: SourceListing, changes: Changes, max_failed: float) -> bool:
    files = len(listing.failed_files())
    tolerated = max_failed * (listing.files + files)
    only_files = files == len(listing.failed_paths())
    return only_files and changes.failed_in(listing.source.id) + files <= tolerated
