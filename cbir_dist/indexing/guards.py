"""The reasons for which a run refuses to commit."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cbir_dist.errors import RemovalError, SourceError, UnreadableSourceError
from cbir_dist.indexing.survey import Survey
from cbir_dist.indexing.tally import Tally
from cbir_dist.store import Segment, Source, Store

_CONFIRM = "Nothing was changed; if that is intended, confirm with --allow-removal."


def check_new_sources(surveys: Sequence[Survey], recorded: Sequence[Source]) -> None:
    """A mistyped source is an error, and is not recorded."""
    known = {source.id for source in recorded}
    for survey in surveys:
        if survey.source.id in known or survey.files:
            continue
        location = survey.source.location
        if survey.unproven:
            place, reason = survey.place(next(iter(survey.unproven)))
            raise UnreadableSourceError(
                f"Cannot list {place}: {reason}; check the location and your access."
            )
        left_out = f" (left out: {_counted(survey.ignored)})" if survey.ignored else ""
        raise UnreadableSourceError(
            f"There is no image file in {location}{left_out}; check the location."
        )


def check_removals(sources: Sequence[Source], before: Sequence[Segment], tally: Tally) -> None:
    """Most of a source vanishing is more often an accident than a wish. Moves do not count."""
    for source in sources:
        had = sum(segment.live_images for segment in before if segment.source == source.id)
        lost = tally.departures(source.id)
        if 2 * len(lost) > had:
            lost = lost[~np.isin(lost, tally.arrivals())]
        if 2 * len(lost) > had:
            raise RemovalError(
                f"This run would remove {len(lost):,} of the {had:,} images of "
                f"{source.location}. {_CONFIRM}"
            )


def check_carried_over(left_behind: int, tally: Tally) -> None:
    """Rows that had to be made again cannot be kept when their files cannot be read."""
    if left_behind:
        raise RemovalError(
            f"{left_behind:,} indexed images must be described again but cannot be read now"
            f"{_first_failure(tally)}, so this run would drop them. {_CONFIRM}"
        )


def check_some_image(store: Store, segments: Sequence[Segment], tally: Tally) -> None:
    if any(segment.live_images for segment in segments):
        return
    reasons: Counter[str] = Counter(unreadable=tally.failed.total())
    for segment in segments:
        reasons.update(store.read_table(segment.table).filter(segment.live())["reason"].to_pylist())
    found = _counted(+reasons) or "no image file is left"
    raise (UnreadableSourceError if tally.failed.total() else SourceError)(
        f"Found no usable image: {found}{_first_failure(tally)}; check the sources. "
        "Nothing was committed."
    )


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} × {what}" for what, count in counts.most_common(5))


def _first_failure(tally: Tally) -> str:
    return next((f" ({place}: {reason})" for place, reason in tally.failures.items()), "")
