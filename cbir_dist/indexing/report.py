"""What a run did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from typing import Any

from cbir_dist.indexing.survey import Survey
from cbir_dist.indexing.tally import NAMED_FAILURES, Tally
from cbir_dist.store import Segment

#: A run in which a larger share of any source's files failed is incomplete.
TOLERATED_FAILURES = 0.01


@dataclass(frozen=True)
class Report:
    """The result of `build` or `update`. docs/updates.md defines each count."""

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
    #: False if a folder could not be listed, or more than 1% of a source's files failed.
    complete: bool
    refitted: bool
    dry_run: bool
    #: Files whose bytes were asked for, files decoded, and rows taken over from a killed run.
    read: int
    decoded: int
    adopted: int
    #: Files left out, by extension or by rule.
    ignored: dict[str, int]
    #: The reason for each of the first locations that could not be listed or read.
    failures: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Outcome:
    """Turns a run's tally into its report."""

    def __init__(
        self, tally: Tally, surveys: Sequence[Survey], segments: Sequence[Segment]
    ) -> None:
        self._tally, self._surveys = tally, surveys
        self._before = sum(segment.live_images for segment in segments)
        #: The run sets these as it learns them.
        self.segments, self.left_behind = segments, 0
        self._unlisted_files = sum(len(survey.unlisted_files()) for survey in surveys)
        self._unlisted_folders = sum(len(s.unlisted()) for s in surveys) - self._unlisted_files

    @property
    def changes(self) -> int:
        """How many images a model fitted now would see differently."""
        counts, relabelled = self.counts(), self._tally.counts["relabelled"]
        return counts["added"] + counts["changed"] - relabelled + counts["removed"]

    def counts(self) -> dict[str, int]:
        tally, moved = self._tally, self._tally.moves()
        added = len(tally.arrivals()) + tally.counts["expected"] - moved
        removed = len(tally.departures()) + self.left_behind - moved
        total = self._before + added - removed
        stale = tally.stale - self.left_behind
        return {
            "added": added,
            "changed": tally.counts["changed"],
            "moved": moved,
            "removed": removed,
            "unchanged": total - added - tally.counts["changed"] - moved - stale,
            "skipped": sum(s.live_rows - s.live_images for s in self.segments),
            "failed": tally.failed.total() + self._unlisted_files,
            "total": total,
        }

    def report(self, snapshot: int, *, refitted: bool = False, dry_run: bool = False) -> Report:
        counts, tallied = self.counts(), self._tally.counts
        return Report(
            **counts,
            snapshot=snapshot,
            seconds=0.0,  # the caller knows when it started
            complete=not self._unlisted_folders and all(map(self._tolerates, self._surveys)),
            refitted=refitted,
            dry_run=dry_run,
            read=tallied["read"],
            decoded=tallied["decoded"],
            adopted=tallied["adopted"],
            ignored=dict(sum((s.ignored for s in self._surveys), Counter[str]()).most_common()),
            failures=self._failures(),
        )

    def _tolerates(self, survey: Survey) -> bool:
        unlisted = len(survey.unlisted_files())
        failed = self._tally.failed[survey.source.id] + unlisted
        return failed <= TOLERATED_FAILURES * (survey.files + unlisted)

    def _failures(self) -> dict[str, str]:
        """The gravest first: folders and files that were not listed, reads, then dangling links."""
        unlisted = (s.place(path) for s in self._surveys for path in s.unlisted())
        unproven = (s.place(path) for s in self._surveys for path in s.unproven)
        failures = dict(chain(unlisted, self._tally.failures.items(), unproven))
        return dict(islice(failures.items(), NAMED_FAILURES))
