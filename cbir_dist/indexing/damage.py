"""Finding damaged files on the workers, and what is left of a snapshot without them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cbir_dist.cluster import gather
from cbir_dist.store import Segment, Snapshot, Store
from cbir_dist.store.verify import damaged_files

if TYPE_CHECKING:
    from distributed import Client

_FILES_PER_TASK = 32


def find_damage(client: Client, store: Store, snapshot: Snapshot) -> dict[str, str]:
    files = snapshot.files()
    tasks = [
        client.submit(partial(damaged_files, store, files[i : i + _FILES_PER_TASK]), pure=False)
        for i in range(0, len(files), _FILES_PER_TASK)
    ]
    suspects = {name for part in gather(client, tasks) for name in part}
    # A worker that cannot see the index finds everything missing, so the client has the last word.
    return damaged_files(store, [file for file in files if file.name in suspects])


def intact_segments(segments: Sequence[Segment], damaged: Collection[str]) -> list[Segment]:
    """Damaged vectors can be made again from features; anything else needs the images."""
    return [
        replace(s, vectors={}) if any(v.name in damaged for v in s.vectors.values()) else s
        for s in segments
        if not any(file.name in damaged for file in (s.table, s.features, s.signatures))
    ]
