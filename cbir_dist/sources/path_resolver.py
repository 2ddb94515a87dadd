"""Turning a path that a user types into the path that the index recorded for the same file.

The two differ where either goes through a symbolic link, as a relative path does when the working
directory was entered through one.
"""

import posixpath
from collections.abc import Iterable
from functools import cache

from cbir_dist.locations import PathLike, absolute, join, protocol_of
from cbir_dist.storage.files import relative_to


class PathResolver:
    """Rewrites local paths that lead into one of the source folders `roots` to start with it."""

    def __init__(self, roots: Iterable[str]) -> None:
        self._roots = [root for root in roots if root and protocol_of(root) is None]
        self._prefixes = tuple(join(root, "") for root in self._roots)
        self._through_links = cache(self._follow)

    def file(self, location: PathLike) -> str:
        """Only its folder is resolved: a link to a file is indexed under its own name."""
        place = absolute(location)
        if self._is_final(place):
            return place
        folder, name = posixpath.split(place)
        return join(self._through_links(folder), name)

    def folder(self, location: PathLike) -> str:
        place = absolute(location)
        return place if self._is_final(place) else self._through_links(place)

    def _is_final(self, place: str) -> bool:
        """Whether it is a URL, or already starts with a source."""
        return bool(protocol_of(place)) or join(place, "").startswith(self._prefixes)

    def _follow(self, folder: str) -> str:
        for root in self._roots:
            if (rest := relative_to(root, folder)) is not None:
                return posixpath.normpath(join(root, rest))
        return folder
