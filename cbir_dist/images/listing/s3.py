"""Walking an S3 prefix in few requests, many at a time.

Keys come sorted, 1,000 a page, so one flat page can cover many small neighbouring folders. A
folder that overflows a page is opened with a delimiter instead, and its sub-folders become new
runs of neighbours, which can be listed at the same time or by other workers.
"""

import os
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple, cast

from cbir_dist.images.listing.findings import Findings, Row
from cbir_dist.images.storage import Storages
from cbir_dist.images.storage.attempts import is_transient
from cbir_dist.images.storage.base import Status
from cbir_dist.images.storage.overlap import overlapped, retried
from cbir_dist.images.storage.s3 import Bucket, Page

_REQUESTS = 16


class _Run(NamedTuple):
    """Sorted folders, to be listed to any depth."""

    folders: list[str]


class _Level(NamedTuple):
    """The next page of what is directly in one folder."""

    folder: str
    token: str | None = None


class BucketWalk:
    def __init__(self, findings: Findings, storages: Storages, skip: Sequence[str]) -> None:
        self._findings, self._storages = findings, storages
        self._skipped = findings.folders_at(skip)
        key = findings.root.partition("://")[2].partition("/")[2]
        self._base = key + "/" if key else ""

    def run(self, folders: list[str]) -> None:
        steps: list[_Run | _Level] = [_Run(folders)] if folders else []
        while steps:
            batch, steps = steps[:_REQUESTS], steps[_REQUESTS:]
            pages = list(overlapped(self._request, batch))
            for step, page in zip(batch, pages, strict=True):
                if isinstance(page, Exception):
                    self._give_up(step, page)
                elif isinstance(step, _Run):
                    steps += self._take_run(step, page)
                else:
                    steps += self._take_level(step, page)
            if isinstance(error := pages[0], Exception) and all(map(is_transient, pages)):
                while steps:  # storage is down
                    self._give_up(steps.pop(), error)
            steps = self._hand_back(steps) if self._findings.full else _spread(steps)

    def _request(self, step: _Run | _Level) -> Page:
        bucket = cast(Bucket, self._storages.of(self._findings.root))
        if isinstance(step, _Level):
            prefix = self._base + step.folder
            return bucket.page(Prefix=prefix, Delimiter="/", ContinuationToken=step.token)
        first = step.folders[0]
        shared = os.path.commonprefix([first, step.folders[-1]])  # noqa: RUF071
        shared = shared[: shared.rfind("/") + 1]
        # Servers differ on a start that names a folder; "." is the character before "/".
        start = None if shared == first else f"{self._base}{first[:-1]}.\U0010ffff"
        return bucket.page(Prefix=self._base + shared, StartAfter=start)

    def _take_run(self, step: _Run, page: Page) -> list[_Run | _Level]:
        """Record the folders that the page covers whole, and return what is left to do."""
        folders, cut = step.folders, len(self._base)
        if folders == [""] and not page.objects and not page.next_token:
            self._explain_empty_root()
        whole = len(folders)
        if page.next_token:
            keys = [key[cut:] for key, _, _ in page.objects]
            # Only sorted keys prove that a folder has ended.
            last = keys[-1] if keys and keys == sorted(keys) else ""
            whole = bisect_right(folders, last)
            if whole and last.startswith(folders[whole - 1]):
                whole -= 1
        self._record(page, folders[:whole])
        steps: list[_Run | _Level] = [] if whole else [_Level(folders[0])]
        rest = folders[max(1, whole) :]
        return [*steps, _Run(rest)] if rest else steps

    def _take_level(self, step: _Level, page: Page) -> list[_Run | _Level]:
        self._record(page, [step.folder])
        children = sorted(prefix[len(self._base) :] for prefix in page.folders)
        children = [child for child in children if self._admits(child)]
        steps: list[_Run | _Level] = [_Run(children)] if children else []
        return [*steps, _Level(step.folder, page.next_token)] if page.next_token else steps

    def _record(self, page: Page, folders: list[str]) -> None:
        """Take the page's objects that lie below these folders."""
        findings, cut = self._findings, len(self._base)
        wanted = dict.fromkeys(folders, True)

        def is_wanted(folder: str) -> bool:
            if folder not in wanted:
                wanted[folder] = bool(folder) and is_wanted(_above(folder)) and self._admits(folder)
            return wanted[folder]

        rows: list[Row] = []
        for key, size, token in page.objects:
            path = key[cut:]
            split = path.rfind("/") + 1
            parent, name = path[:split], path[split:]
            if not is_wanted(parent) or not name:  # consoles mark a folder with a nameless object
                continue
            if findings.keeps(findings.exclusion.of_file(parent, name)):
                rows.append((path, size, token))
        findings.add(rows)

    def _admits(self, folder: str) -> bool:
        parent = _above(folder)
        return folder not in self._skipped and self._findings.keeps(
            self._findings.exclusion.of_folder(parent, folder[len(parent) : -1])
        )

    def _hand_back(self, steps: list[_Run | _Level]) -> list[_Run | _Level]:
        """Keep only what no other call could take up: folders half listed, or with no name."""
        kept: list[_Run | _Level] = []
        for step in steps:
            if isinstance(step, _Level):
                kept.append(step)
            else:
                self._findings.remaining += [folder for folder in step.folders if folder != "/"]
                kept += [_Level("/")] if "/" in step.folders else []
        return kept

    def _give_up(self, step: _Run | _Level, error: Exception) -> None:
        for folder in step.folders if isinstance(step, _Run) else [step.folder]:
            self._findings.doubt(folder, error)

    def _explain_empty_root(self) -> None:
        root = self._findings.root
        is_file = self._base and isinstance(retried(self._storages.of(root).status, root), Status)
        self._findings.doubt("", NotADirectoryError() if is_file else "no object has this prefix")


def _above(folder: str) -> str:
    return folder[: folder.rfind("/", 0, -1) + 1]


def _spread(steps: list[_Run | _Level]) -> list[_Run | _Level]:
    """Halve runs while there is room for more requests."""
    spread: list[_Run | _Level] = []
    room = _REQUESTS - len(steps)
    for step in steps:
        if room > 0 and isinstance(step, _Run) and (half := len(step.folders) // 2):
            spread += [_Run(step.folders[:half]), _Run(step.folders[half:])]
            room -= 1
        else:
            spread.append(step)
    return spread
