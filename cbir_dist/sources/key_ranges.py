"""Cutting a large S3 folder into ranges of names, which can be listed at the same time.

Nothing says where the names lie, so the cuts are guessed from those seen so far. A bad guess costs
a request and never a file: the ranges cover every name once, wherever they are cut.
"""

import math
from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

#: With this added, a prefix sorts after the names that start with it.
LAST_CHARACTER = "\U0010ffff"
_MOST_CUTS = 48
_POSITIONS = 8


class KeyRange(NamedTuple):
    """What is directly in a folder, with a name after `after` and up to `last`."""

    folder: str
    after: str = ""
    last: str | None = None

    def holds(self, name: str) -> bool:
        return (name > self.after or not self.after) and (self.last is None or name <= self.last)

    def cut(self, first: str, page: Sequence[str]) -> list["KeyRange"]:
        """Its parts, once the names from `first` to the end of a sorted page are listed.

        After `img_00000` to `img_15999`, cuts end the names that start with `img_1` to `img_9`.
        Some characters before that one are varied too, as they may be leading digits or a date.
        """
        reached = page[-1].removesuffix("/")
        changing = len(commonprefix([first, reached]))  # noqa: RUF071
        alphabet = {character for name in page for character in name[changing : changing + 8]}
        positions = [
            i for i, character in enumerate(reached[: changing + 1]) if character.isalnum()
        ]
        guesses = {
            reached[:position] + character + LAST_CHARACTER
            for position in positions[-_POSITIONS:]
            for character in alphabet
            if character.isalnum()
        }
        cuts = sorted(c for c in guesses if c > page[-1] and self.holds(c) and c != self.last)
        cuts = cuts[:: math.ceil(len(cuts) / _MOST_CUTS) or 1]
        ends = zip([self.after, *cuts], [*cuts, self.last], strict=True)
        return [KeyRange(self.folder, after, last) for after, last in ends]
