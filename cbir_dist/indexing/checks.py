"""The reasons for which a run refuses to commit."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cbir_dist.errors import RemovalError, SourceError, StorageError, UnreadableSourceError
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.start import StartState
from cbir_dist.locations import join, redact
from cbir_dist.store import Segment, Source, Store

_CONFIRM = "Nothing was changed; if that is intended, confirm with --allow-removal."
#: By default, so much of a source may turn bad in one run, or so many images if that is more.
_BAD_SHARE, _BAD_IMAGES = 0.1, 5


def check_safe_to_commit(
    context: TaskContext,
    start: StartState,
    kept: Sequence[Segment],
    new: Sequence[Segment],
    changes: Changes,
    request: Request,
) -> None:
    segments, allow_removal = [*kept, *new], request.allow_removal
    lacking = sum(segment.live_images for segment in segments if segment.lacks(context.columns))
    if lacking and not allow_removal:
        raise RemovalError(
            f"{lacking:,} indexed images must be described again but cannot be read now"
            f"{_first_failure(changes)}, so this run would drop them. {_CONFIRM}"
        )
    for source in () if allow_removal else start.sources:
        had = sum(segment.live_images for segment in start.segments if segment.source == source.id)
        refusal = _too_many_bad(source, had, changes, request.max_bad)
        if refusal := refusal or _too_many_removed(source, had, changes, request.max_removed):
            if changes.turned_bad:
                _forget_bad_files(context.store, new)
            raise RemovalError(f"{refusal} {_CONFIRM}")
    if sum(segment.live_images for segment in segments) == lacking:
        raise _no_image(context.store, segments, changes)


def _too_many_removed(source: Source, had: int, changes: Changes, share: float) -> str | None:
    """Most of a source vanishing is more often an accident than a wish. Moves do not count."""
    lost = changes.departures(source.id)
    if len(lost) > share * had:
        lost = lost[~np.isin(lost, changes.arrivals())]
    if len(lost) <= share * had:
        return None
    return f"This run would remove {len(lost):,} of the {had:,} images of {source.location}."


def _too_many_bad(source: Source, had: int, changes: Changes, share: float | None) -> str | None:
    """Many images turning bad at once means a broken export or server, such as error pages."""
    found = [(count, path) for owner, count, path in changes.turned_bad if owner == source.id]
    bad = sum(count for count, _ in found)
    if bad <= (max(_BAD_SHARE * had, _BAD_IMAGES) if share is None else share * had):
        return None
    example = join(source.root, os.fsdecode(min(path for _, path in found)))
    return (
        f"This run would remove {bad:,} of the {had:,} images of {source.location}, whose files "
        f"are no longer usable images, such as {redact(example)}."
    )


def _forget_bad_files(store: Store, new: Sequence[Segment]) -> None:
    """Keep the next run from adopting skipped rows: a URL may be repaired and keep its token."""
    with suppress(StorageError):  # a writer need not be allowed to delete
        for segment in new:
            if segment.rows > segment.images:
                store.delete(f"{segment.folder}/manifest.json")


def _no_image(store: Store, segments: Sequence[Segment], changes: Changes) -> SourceError:
    reasons: Counter[str] = Counter(unreadable=changes.failed_in())
    for segment in segments:
        rows = store.read_table(segment.table).filter(segment.live())
        reasons.update(rows["reason"].drop_null().to_pylist())
    found = _most_common(+reasons) or "no image file is left"
    return (UnreadableSourceError if changes.failed_in() else SourceError)(
        f"Found no usable image: {found}{_first_failure(changes)}; check the sources. "
        "Nothing was committed."
    )


def left_out(ignored: Counter[str]) -> str:
    """For a message about a source in which nothing was found."""
    return f" (left out: {_most_common(ignored)})" if ignored else ""


def _most_common(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} × {what}" for what, count in counts.most_common(5))


def _first_failure(changes: Changes) -> str:
    return next((f" ({place}: {reason})" for place, reason in changes.failures), "")
