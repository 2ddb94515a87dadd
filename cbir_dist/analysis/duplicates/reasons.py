"""Why a file is kept or spare: the values of the column `reason`."""

from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    BEST = "best copy"
    CONTENT = "different content"
    COLOUR = "different colour"
    TRANSPARENCY = "different transparency"
    SHAPE = "different proportions"
    FRAMES = "different frames"
    TIME = "different capture time"
    DETAIL = "more detail"
    ORIGINAL = "likely original"
    DEPTH = "over 8 bits deep"
    EXTRAS = "has bands, layers or video"
    CHANGED = "changed since indexing"
    MISREAD = "indexed at another size"
    UNREADABLE = "missing or unreadable"
    SAME_FILE = "needed by a kept path"

    SAME_BYTES = "same bytes"
    SAME_PIXELS = "same pixels"
    SAME_PICTURE = "same picture"
    SAME_GROUP = "same group"


SPARE = frozenset({Reason.SAME_BYTES, Reason.SAME_PIXELS, Reason.SAME_PICTURE, Reason.SAME_GROUP})
STALE = frozenset({Reason.CHANGED, Reason.MISREAD, Reason.UNREADABLE})


class Verdict(NamedTuple):
    reason: Reason
    #: The row of the kept file that shows this picture. For a kept file, usually its own row.
    like: int
