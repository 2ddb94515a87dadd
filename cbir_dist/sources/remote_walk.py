"""Walking a remote folder, many requests at a time.

S3 lists keys in order and to any depth, 1,000 a page, so one page can cover a run of small
neighbouring folders. A folder that overflows a page is listed one level deep instead, and its
sub-folders become new runs. A level that goes on for many pages is cut into ranges of names.
Other storage is always listed a level at a time.
"""

import os
from bisect import bisect_right
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from cbir_dist.locations import StorageOptions, is_directory_bucket, join
from cbir_dist.sources.key_ranges import LAST_CHARACTER, KeyRange
from cbir_dist.sources.listing import ListingBuilder
from cbir_dist.storage.clients import Storages, is_s3, requests_at_once
from cbir_dist.storage.files import read_statuses, relative_to
from cbir_dist.storage.protocol import Page, Status
from cbir_dist.storage.retry import concurrently, is_transient

if TYPE_CHECKING:
    from cbir_dist.storage.s3 import S3

_S3_REQUESTS = 16
#: A cut costs up to two requests for each new range, so only a long level is cut.
_PAGES_BEFORE_CUT = 16


class _Run(NamedTuple):
    """Sorted folders, to be listed to any depth."""

    folders: list[str]


class _Level(NamedTuple):
    """The next page of what is directly in one folder."""

    folder: str
    cursor: str | None = None
    #: The bounds of its `KeyRange`.
    after: str = ""
    last: str | None = None
    #: The pages listed since it began or was last cut, and the first name on them.
    pages: int = 0
    first: str = ""

    @property
    def names(self) -> KeyRange:
        return KeyRange(self.folder, self.after, self.last)

    @classmethod
    def of(cls, names: KeyRange) -> "_Level":
        return cls(names.folder, None, names.after, names.last)


_Steps = list[_Run | _Level]


class RemoteWalk:
    def __init__(self, found: ListingBuilder, skip: Sequence[str], options: StorageOptions) -> None:
        self._found, self._root, self._options = found, found.root, options
        self._storages = Storages(options)
        self._skipped = {path + "/" for place in skip if (path := relative_to(found.root, place))}
        self._in_order = is_s3(found.root) and not is_directory_bucket(found.root)
        self._at_once = _S3_REQUESTS if self._in_order else requests_at_once([found.root])
        self._starts_anywhere: bool | None = None

    def run(self, folders: list[str], ranges: Sequence[KeyRange]) -> None:
        steps = self._steps_for(folders) + list(map(_Level.of, ranges))
        while steps:
            batch, steps = steps[: self._at_once], steps[self._at_once :]
            pages = list(concurrently(self._request, batch))
            for step, page in zip(batch, pages, strict=True):
                steps += self._take(step, page)
            is_down = len(pages) == self._at_once > 1 and all(map(is_transient, pages))
            while is_down and steps:
                self._take(steps.pop(), pages[0])
            steps = self._hand_back(steps) if self._found.full else self._split(steps)

    def _steps_for(self, folders: list[str]) -> _Steps:
        return [_Run(folders)] if folders and self._in_order else list(map(_Level, folders))

    def _request(self, step: _Run | _Level) -> Page:
        storage = self._storages.of(self._root)
        if isinstance(step, _Level):
            if step.after and not step.cursor:
                return cast("S3", storage).list_after(self._location(step.folder), step.after)
            return storage.list(self._location(step.folder), step.cursor)
        parent = _common_parent(step.folders)
        first = step.folders[0][len(parent) :]
        # Servers differ on a start that names a folder; "." is the character before "/".
        return storage.list(
            self._location(parent), None, first and f"{first[:-1]}.{LAST_CHARACTER}"
        )

    def _location(self, folder: str) -> str:
        return join(self._root, folder) if folder else self._root

    def _take(self, step: _Run | _Level, page: Page | Exception) -> _Steps:
        """Record a page, and return what it leaves to do."""
        folders = step.folders if isinstance(step, _Run) else [step.folder]
        if isinstance(page, Exception):
            if isinstance(step, _Run) and len(folders) > 1 and not is_transient(page):
                return list(map(_Level, folders))  # some servers refuse to start at a given key
            for folder in folders:
                self._found.mark_unlisted(folder, page)
            return []
        if step in (_Run([""]), _Level("")) and not any(page):
            self._explain_empty_root()
        if isinstance(step, _Run):
            return self._take_run(folders, page)
        return self._take_level(step, page)

    def _take_level(self, step: _Level, page: Page) -> _Steps:
        files, holds = [file.name for file in page.files], step.names.holds
        is_sorted = (
            self._in_order and files == sorted(files) and page.folders == sorted(page.folders)
        )
        names = sorted(files + page.folders) if is_sorted else []
        if step.after or step.last:
            own = [file for file in page.files if holds(file.name)]
            page = Page(own, list(filter(holds, page.folders)), page.cursor)
        self._record(step.folder, page, [step.folder])
        children = sorted(filter(self._admits, (step.folder + name for name in page.folders)))
        steps = self._steps_for(children)
        # Only sorted keys prove that a range has ended.
        if not page.cursor or (names and step.last and names[-1] > step.last):
            return steps
        first = step.first or next(iter(names), "")
        step = step._replace(cursor=page.cursor, pages=step.pages + 1, first=first)
        if step.pages < _PAGES_BEFORE_CUT or not names or not self._may_cut(step.folder, names[-1]):
            return [*steps, step]
        own_range, *others = step.names.cut(first, names)
        step = step._replace(last=own_range.last, pages=0, first="")
        return [*steps, step, *map(_Level.of, others)]

    def _may_cut(self, folder: str, name: str) -> bool:
        """Some servers refuse to start at a given key, and some ignore it."""
        if self._starts_anywhere is None:
            after = name.removesuffix("/") + LAST_CHARACTER
            [page] = concurrently(self._request, [_Level(folder, after=after)])
            self._starts_anywhere = not isinstance(page, Exception) and all(
                other > after for other in (*(file.name for file in page.files), *page.folders)
            )
        return self._starts_anywhere

    def _take_run(self, folders: list[str], page: Page) -> _Steps:
        parent, whole = _common_parent(folders), len(folders)
        if page.cursor:
            names = [parent + file.name for file in page.files]
            # Only sorted keys prove that a folder has ended.
            last = names[-1] if names and names == sorted(names) else ""
            whole = bisect_right(folders, last)
            if whole and last.startswith(folders[whole - 1]):
                whole -= 1
        self._record(parent, page, folders[:whole])
        return [_Level(folders[0])] * (not whole) + self._steps_for(folders[max(1, whole) :])

    def _record(self, listed: str, page: Page, folders: list[str]) -> None:
        """Take the files of a page of `listed` that lie below these folders."""
        found, wanted = self._found, dict.fromkeys(folders, True)

        def is_wanted(folder: str) -> bool:
            if folder not in wanted:
                wanted[folder] = bool(folder) and is_wanted(_above(folder)) and self._admits(folder)
            return wanted[folder]

        rows, without_token = [], []
        for file in page.files:
            path = listed + file.name
            split = path.rfind("/") + 1
            parent, name = path[:split], path[split:]
            # S3 consoles mark a folder with an object that has no name.
            if is_wanted(parent) and name and found.keeps(found.exclusion.of_file(parent, name)):
                if file.token is None:
                    without_token.append(path)
                else:
                    rows.append((path, file.size, file.token))
        found.add(rows)
        statuses = read_statuses([join(self._root, path) for path in without_token], self._options)
        for path, status in zip(without_token, statuses, strict=True):
            if isinstance(status, Exception):
                found.mark_unlisted(path, status)
            else:
                found.add([(path, *status)])

    def _admits(self, folder: str) -> bool:
        parent = _above(folder)
        return folder not in self._skipped and self._found.keeps(
            self._found.exclusion.of_folder(parent, folder[len(parent) : -1])
        )

    def _hand_back(self, steps: _Steps) -> _Steps:
        """Leave the rest to other tasks, except folders that are half listed or have no name."""
        kept: _Steps = []
        for step in steps:
            if isinstance(step, _Level) and step.after and not step.cursor:
                self._found.key_ranges.append(step.names)
            elif isinstance(step, _Level) and (self._in_order or step.cursor or step.folder == "/"):
                kept.append(step)
            else:
                folders = step.folders if isinstance(step, _Run) else [step.folder]
                self._found.remaining += [folder for folder in folders if folder != "/"]
                kept += [_Level("/")] * ("/" in folders)
        return kept

    def _split(self, steps: _Steps) -> _Steps:
        """Halve runs while there is room for more requests."""
        split: _Steps = []
        room = self._at_once - len(steps)
        for step in steps:
            if room > 0 and isinstance(step, _Run) and (half := len(step.folders) // 2):
                split += [_Run(step.folders[:half]), _Run(step.folders[half:])]
                room -= 1
            else:
                split.append(step)
        return split

    def _explain_empty_root(self) -> None:
        has_key = is_s3(self._root) and self._root.count("/") > 2
        is_file = has_key and isinstance(next(read_statuses([self._root], self._options)), Status)
        self._found.mark_unlisted("", NotADirectoryError() if is_file else "nothing is there")


def _above(folder: str) -> str:
    return folder[: folder.rfind("/", 0, -1) + 1]


def _common_parent(folders: list[str]) -> str:
    shared = os.path.commonprefix([folders[0], folders[-1]])  # noqa: RUF071
    return shared[: shared.rfind("/") + 1]
