"""The files of one index, by names relative to it. A missing one raises FileNotFoundError."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from uuid import uuid4

from cbir_dist.locations import StorageOptions, join, protocol_of
from cbir_dist.storage.files import request
from cbir_dist.storage.protocol import Bytes, FileInfo, Page, Storage

SCRATCH = "scratch"


@dataclass(frozen=True)
class Backend:
    root: str
    options: StorageOptions = field(default=None, repr=False)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> memoryview:
        at = join(self.root, name)
        return memoryview(request(at, self.options, lambda s: s.read_range(at, start, stop)))

    def write(self, name: str, data: Bytes) -> None:
        """Durably store a file under a name that was never used before."""
        at = join(self.root, name)
        request(at, self.options, lambda storage: storage.write(at, data), len(data))

    def create(self, name: str, data: bytes) -> bool:
        """Store a file, all at once, unless the name is taken. True if this call stored it."""
        at = join(self.root, name)
        return request(at, self.options, lambda s: s.create(at, data, self._draft()), len(data))

    def replace(self, name: str, data: bytes) -> None:
        """Change a file's content all at once, so that its name is never free."""
        at = join(self.root, name)
        request(at, self.options, lambda s: s.write(at, data, self._draft()), len(data))

    def children(self, folder: str) -> list[str]:
        """The last name parts of a folder's files and folders; none if it does not exist."""
        names = []
        for page in self._pages(folder, None):
            names += [file.name for file in page.files] + [name[:-1] for name in page.folders]
        return [name for name in names if name]

    def walk(self, folder: str) -> Iterator[FileInfo]:
        """Every file below a folder."""
        for page in self._pages(folder, ""):
            yield from (file._replace(name=f"{folder}/{file.name}") for file in page.files)
            for child in page.folders:
                yield from self.walk(f"{folder}/{child[:-1]}")

    def delete(self, name: str) -> None:
        """Delete one file, if it is there."""
        at = join(self.root, name)
        with suppress(FileNotFoundError):
            request(at, self.options, lambda storage: storage.delete(at))
        with suppress(OSError):  # stop at the first folder that is not empty
            for folder in () if protocol_of(at) else Path(name).parents[:-2]:
                Path(self.root, folder).rmdir()

    def _draft(self) -> str:
        return join(self.root, f"{SCRATCH}/{uuid4().hex}")

    def _pages(self, folder: str, deep_after: str | None) -> Iterator[Page]:
        def fetch(cursor: str | None, storage: Storage) -> Page:
            try:
                return storage.list(at, cursor, deep_after)
            except FileNotFoundError:
                if cursor:
                    raise
                return Page([], [])

        at = join(self.root, folder)
        yield (page := request(at, self.options, partial(fetch, None)))
        while page.cursor:
            yield (page := request(at, self.options, partial(fetch, page.cursor)))
