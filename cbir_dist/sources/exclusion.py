"""Which files and folders of a source are left out, and the reason under which they are counted."""

import os
import re
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Mask
from cbir_dist.errors import UsageError
from cbir_dist.images.formats import EXTENSIONS
from cbir_dist.locations import join
from cbir_dist.storage.files import relative_to

#: Thumbnail stores, bins and snapshots of Synology, QNAP, Windows, macOS and Linux, in lower case.
SYSTEM_NAMES = frozenset(
    {
        *("@eadir", "@tmp", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb"),
        *("$recycle.bin", "recycler", "system volume information", "thumbs.db", "desktop.ini"),
        *("__macosx", "lost+found", "~snapshot"),
    }
)
_UNANCHORED = re.compile(r"^(!?+)(\./)?+(?!/|\w+://|$)")


class Exclusion:
    """Judges one path, relative to the root. The caller has judged the folders above it."""

    def __init__(
        self, patterns: Sequence[str], root: str = "", extensions: Collection[str] = EXTENSIONS
    ) -> None:
        self._extensions = extensions
        self._spec = None
        if patterns:
            from pathspec import GitIgnoreSpec

            try:
                self._spec = GitIgnoreSpec.from_lines(_as_line(text, root) for text in patterns)
            except ValueError as error:
                raise UsageError(f"{error}; write --exclude patterns as in .gitignore.") from error

    @classmethod
    def anywhere(cls, patterns: Sequence[str]) -> "Exclusion":
        """For whole locations, which have no root to anchor a relative pattern such as a/b."""
        return cls([_UNANCHORED.sub(r"\1**/", pattern) for pattern in patterns])

    def matches(self, path: str) -> bool:
        """Whether a pattern covers the path. A folder's path ends with a slash."""
        return self._spec is not None and self._spec.match_file(path)

    def of_folder(self, parent: str, name: str) -> str | None:
        """The reason for a folder that is left out. `parent` is "" or ends with a slash."""
        return _hidden_or_system(name) or ("excluded" if self.matches(f"{parent}{name}/") else None)

    def of_path(self, parent: str, path: str) -> str | None:
        """The reason for a file some folders below `parent`, or for one of those folders."""
        *folders, name = path.split("/")
        for folder in folders:
            if reason := self.of_folder(parent, folder):
                return reason
            parent += folder + "/"
        return self.of_file(parent, name)

    def of_file(self, parent: str, name: str) -> str | None:
        """The reason for a file that is left out."""
        dot = name.rfind(".")
        extension = name[dot:].lower() if dot >= 0 else "(no extension)"
        if extension not in self._extensions or name[0] == ".":
            reason = _hidden_or_system(name) or (
                "excluded" if self.matches(parent + name) else extension
            )
            return reason.encode(errors="replace").decode()
        return "excluded" if self._spec is not None and self.matches(parent + name) else None


def excluded_paths(paths: pa.ChunkedArray, patterns: Sequence[str], root: str) -> Mask:
    """Which paths the patterns leave out. With no root, the paths are whole locations."""
    if not patterns:
        return np.zeros(len(paths), np.bool_)
    exclusion = Exclusion(patterns, root) if root else Exclusion.anywhere(patterns)

    @cache
    def is_entered(folder: str) -> bool:
        above = folder.rpartition("/")[0]
        return not (root and folder) or (is_entered(above) and not exclusion.matches(folder + "/"))

    names = map(os.fsdecode, paths.to_pylist())
    excluded = (
        exclusion.matches(name) or not is_entered(name.rpartition("/")[0]) for name in names
    )
    return np.fromiter(excluded, np.bool_, len(paths))


def moved_patterns(patterns: Sequence[str], old: str, new: str) -> tuple[str, ...]:
    """Patterns that leave out the same files once a source has moved, or widened to a parent."""
    moved = []
    for text in patterns:
        negation, pattern = ("!", text[1:]) if text.startswith("!") else ("", text)
        moved.append(text)
        if pattern.startswith(join(old, "")):
            moved.append(negation + join(new, pattern.removeprefix(join(old, ""))))
        elif relative_to(new, old) and "/" in pattern.rstrip("/"):  # it started at the old root
            moved.append(negation + join(old, _as_line(pattern, old).lstrip("/")))
    return tuple(reversed(dict.fromkeys(reversed(moved))))


def _hidden_or_system(name: str) -> str | None:
    if name.startswith("."):
        return "hidden"
    return "system" if name.lower() in SYSTEM_NAMES else None


def _as_line(pattern: str, root: str) -> str:
    """A .gitignore line. On a command line, people also give paths, and # starts no comment."""
    negation, pattern = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    for start in (root.removesuffix("/"), "."):
        if pattern.startswith(start + "/"):
            pattern = pattern.removeprefix(start)
    return negation + ("\\" if pattern.startswith("#") else "") + pattern
