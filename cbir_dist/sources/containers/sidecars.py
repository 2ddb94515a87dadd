"""WebDataset's convention: files that share a name up to its first dot are one sample."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

#: A larger file is no caption or label.
MAX_SIDECAR_BYTES = 1 << 20
_KINDS = ("json", "txt", "cls")
_WORDS = re.compile(r"[A-Za-z_.-]+")


def sample_of(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


def stem_of(name: str) -> str:
    return name.rpartition(".")[0]


def is_sidecar(name: str, size: int) -> bool:
    return name.rpartition(".")[2].lower() in _KINDS and size <= MAX_SIDECAR_BYTES


def sidecars_by_file(files: Sequence[str], sidecars: Iterable[str]) -> dict[str, dict[str, str]]:
    """Within one sample, the sidecars of each other file, and the heading of each.

    Outside WebDataset a dot is often part of a name, and cat.1.txt says nothing of cat.2.jpg.
    """
    named, found = defaultdict(list), defaultdict[str, dict[str, str]](dict)
    for name in files:
        named[name].append(name)
        named[stem_of(name)].append(name)
    for name in sidecars:
        heading = name[len(sample := sample_of(name)) + 1 :]
        owners: Sequence[str] = files if _WORDS.fullmatch(heading) else named.get(sample, ())
        if "." in heading and stem_of(name) in named:
            heading, owners = heading.rpartition(".")[2], named[stem_of(name)]
        for owner in owners:
            found[owner][name] = heading.lower()
    return found


def metadata_in(heading: str, data: bytes) -> dict[str, Any]:
    """The keys of a JSON object are columns; any other content is one."""
    text = data.decode("utf-8-sig", "replace").strip()
    with suppress(ValueError, RecursionError):
        if heading.endswith("cls"):
            return {heading: int(text)}
        if heading.endswith("json") and isinstance(value := json.loads(text), dict):
            return value
    return {heading: text}
