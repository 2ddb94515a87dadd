"""WebDataset's convention: files that share a name up to its first dot are one sample."""

import json
from contextlib import suppress
from typing import Any

#: A larger file is no caption or label.
MAX_SIDECAR_BYTES = 1 << 20
_KINDS = ("json", "txt", "cls")


def sample_of(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


def is_sidecar(name: str, size: int) -> bool:
    return name.rpartition(".")[2].lower() in _KINDS and size <= MAX_SIDECAR_BYTES


def metadata_in(name: str, data: bytes) -> dict[str, Any]:
    """The keys of a JSON object are columns; any other content is one, named by its extension."""
    heading = name[len(sample_of(name)) + 1 :].lower()
    text = data.decode("utf-8-sig", "replace").strip()
    with suppress(ValueError, RecursionError):
        if heading.endswith("cls"):
            return {heading: int(text)}
        if heading.endswith("json") and isinstance(value := json.loads(text), dict):
            return value
    return {heading: text}
