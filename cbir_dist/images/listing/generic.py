"""Walking any fsspec file system, a request for each folder, many at a time."""

from collections.abc import Sequence
from typing import Any, cast

from cbir_dist.images.listing.findings import Findings
from cbir_dist.images.storage import Storages, requests_at_once
from cbir_dist.images.storage.attempts import expect_bytes
from cbir_dist.images.storage.overlap import MAX_REQUESTS, overlapped
from cbir_dist.locations import join

#: A folder's listing comes in one piece, however long, with no sign of progress.
_LISTING_BYTES = 8 << 20


def walk_folders(
    findings: Findings, storages: Storages, skip: Sequence[str], folders: list[str]
) -> None:
    root, exclusion, skipped = findings.root, findings.exclusion, findings.folders_at(skip)
    at_once = requests_at_once([root])

    def children_of(folder: str) -> Any:
        storage = cast(Any, storages.of(root))
        expect_bytes(_LISTING_BYTES)
        return storage.children(join(root, folder).removesuffix("/") if folder else root)

    while folders and not findings.full:
        batch, folders = folders[:MAX_REQUESTS], folders[MAX_REQUESTS:]
        unknown = []
        answers = overlapped(children_of, batch, at_once=at_once)
        for parent, answer in zip(batch, answers, strict=True):
            if isinstance(answer, Exception):
                findings.doubt(parent, answer)
                continue
            names, files = answer
            if not (parent or names or files):
                findings.doubt("", "nothing is there")
            folders += [
                f"{parent}{name}/"
                for name in names
                if f"{parent}{name}/" not in skipped
                and findings.keeps(exclusion.of_folder(parent, name))
            ]
            kept = [name for name in files if findings.keeps(exclusion.of_file(parent, name))]
            findings.add([(parent + name, *files[name]) for name in kept if files[name]])
            unknown += [parent + name for name in kept if not files[name]]
        statuses = overlapped(lambda path: storages.of(root).status(join(root, path)), unknown)
        for path, status in zip(unknown, statuses, strict=True):
            if isinstance(status, Exception):
                findings.doubt(path, status)
            else:
                findings.add([(path, *status)])
    findings.remaining = folders
