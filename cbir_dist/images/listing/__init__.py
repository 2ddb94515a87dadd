"""Listing a source folder in pieces, telling apart what is absent from what could not be seen."""

import os
from collections.abc import Sequence

from cbir_dist.images.exclusion import Exclusion
from cbir_dist.images.listing.disk import DANGLING_LINK, DiskWalk, mount_location
from cbir_dist.images.listing.findings import FILES, Findings, Listing
from cbir_dist.images.listing.generic import walk_folders
from cbir_dist.images.storage import Storages
from cbir_dist.locations import S3_PROTOCOLS, StorageOptions, protocol_of

__all__ = ["DANGLING_LINK", "FILES", "Listing", "list_folder", "remembered_mounts"]


def list_folder(
    root: str,
    prefixes: list[bytes],
    *,
    exclude: Sequence[str] = (),
    known_mounts: Sequence[bytes] = (),
    skip: Sequence[str] = (),
    storage_options: StorageOptions = None,
    budget: int = 100_000,
) -> Listing:
    """List the images below `prefixes`, which are `[b""]` or some of an earlier `remaining`.

    Once about `budget` files are listed, folders not yet entered come back in `remaining`. Hand
    them out in runs of neighbours: on S3, small neighbouring folders share requests.
    `known_mounts` are the `mounts` of the last listing, and `skip` are locations never entered.
    """
    findings = Findings(root, Exclusion(exclude, root), budget)
    folders = sorted(os.fsdecode(prefix) + "/" if prefix else "" for prefix in prefixes)
    protocol = protocol_of(root)
    if protocol is None:
        DiskWalk(findings, [os.fsdecode(mount) for mount in known_mounts], skip).run(folders)
    elif protocol in S3_PROTOCOLS:
        from cbir_dist.images.listing.s3 import BucketWalk

        BucketWalk(findings, Storages(storage_options), skip).run(folders)
    else:
        walk_folders(findings, Storages(storage_options), skip, folders)
    return findings.listing()


def remembered_mounts(root: str, mounts: Sequence[bytes]) -> list[bytes]:
    """A source's recorded mount points, less those that CBIR_FORGET_MOUNTS names."""
    named = os.environ.get("CBIR_FORGET_MOUNTS", "")
    forgotten = {os.path.normpath(path) for path in (named, *named.split(os.pathsep))}
    return [mount for mount in mounts if mount_location(root, os.fsdecode(mount)) not in forgotten]
