"""The reasons for which a run refuses to commit."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cbir_dist.errors import RemovalError, SourceError, UnreadableSourceError
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.context import TaskContext
from cbir_dist.indexing.start import StartState
from cbir_dist.store import Segment, Store

_CONFIRM = "Nothing was changed; if that is intended, confirm with --allow-removal."


def check_safe_to_commit(
    context: TaskContext,
    start: StartState,
    segments: Sequence[Segment],
    changes: Changes,
    allow_removal: bool,
) -> None:
    lacking = sum(segment.live_images for segment in segments if segment.lacks(context.columns))
    if lacking and not allow_removal:
        raise RemovalError(
            f"{lacking:,} indexed images must be described again but cannot be read now"
            f"{_first_failure(changes)}, so this run would drop them. {_CONFIRM}"
        )
    if not allow_removal:
        _check_removals(start, changes)
    if sum(segment.live_images for segment in segments) == lacking:
        raise _no_image(context.store, segments, changes)


def _check_removals(start: StartState, changes: Changes) -> None:
    """Most of a source vanishing is more often an accident than a wish. Moves do not count."""
    for source in start.sources:
        had = sum(segment.live_images for segment in start.segments if segment.source == source.id)
        lost = changes.departures(source.id)
        if 2 * len(lost) > had:
            lost = lost[~np.isin(lost, changes.arrivals())]
        if 2 * len(lost) > had:
            raise RemovalError(
                f"This run would remove {len(lost):,} of the {had:,} images of "
                f"{source.location}. {_CONFIRM}"
            )


def _no_image(store: Store, segments: Sequence[Segment], changes: Changes) -> SourceError:
    reasons: Counter[str] = Counter(unreadable=changes.failed_in())
    for segment in segments:
        rows = store.read_table(segment.table).filter(segment.live())
        reasons.update(rows["reason"].drop_null().to_pylist())
    found = most_common(+reasons) or "no image file is left"
    return (UnreadableSourceError if changes.failed_in() else SourceError)(
        f"Found no usable image: {found}{_first_failure(changes)}; check the sources. "
        "Nothing was committed."
    )


def most_common(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} × {what}" for what, count in counts.most_common(5))


def _first_failure(changes: Changes) -> str:
    return next((f" ({place}: {reason})" for place, reason in changes.failures), "")
