"""File names, sizes and other values as text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

#: Control characters, marks that reorder the text around them, and bytes that are not UTF-8.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    r"""Text with what a page cannot show spelled out, such as \xe9 for a stray byte."""
    return _HIDDEN.sub(_spelled, text)


def split_path(path: str) -> tuple[str, str]:
    """The folder and the name."""
    folder, _, name = path.rpartition("/")
    return folder, name


def short_folders(paths: Iterable[str]) -> dict[str, str]:
    """For each path, its last two folders and the earlier ones that tell it from the others.

    For example …/2019/…/trip/day1 and …/2020/…/trip/day1.
    """
    folders = {path: split_path(path)[0] for path in paths}
    by_end: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for folder in folders.values():
        names = folder.split("/")
        by_end[tuple(names[-2:])][folder] = names[:-2]
    short = {}
    for end, starts in by_end.items():
        head = _shared_start(starts.values())
        tail = _shared_start([names[head:][::-1] for names in starts.values()])
        for folder, names in starts.items():
            before = ["…"] if any(names[:head]) else names[:head]
            between = names[head : len(names) - tail] + ["…"] * bool(tail)
            short[folder] = "/".join([*before, *between, *end])
    return {path: short[folder] for path, folder in folders.items()}


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def to_json(value: Any, separator: str = ", ") -> str:
    """Dates and times are written in ISO 8601."""
    return json.dumps(value, default=lambda time: time.isoformat(), separators=(separator, ": "))


def _shared_start(lists: Iterable[list[str]]) -> int:
    """How many of their first items are the same in all the lists."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def _spelled(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]
