"""Deciding whether a new source is loose files, a catalogue, shards or vectors."""

import logging
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from cbir_dist.errors import StorageError, UsageError
from cbir_dist.indexing.request import Request
from cbir_dist.locations import StorageOptions, protocol_of
from cbir_dist.sources.catalogue_parts import PART_EXTENSIONS, parts_in
from cbir_dist.sources.containers import EXTENSIONS, format_of
from cbir_dist.sources.containers.parquet import holds_images
from cbir_dist.sources.containers.protocol import Shard
from cbir_dist.sources.folder import list_folder
from cbir_dist.sources.vectors import table_beside
from cbir_dist.storage.files import read_statuses
from cbir_dist.store import Source, Store
from cbir_dist.store.records import SourceKind

#: How a listing counts each format's files when it leaves them out, in order of preference.
LISTED_AS = {
    "tar": (".tar", ".tgz", ".gz", ".bz2", ".xz"),
    "zip": EXTENSIONS["zip"],
    "npy": (".npy",),
    "parquet": EXTENSIONS["parquet"],
    "text": PART_EXTENSIONS,
}
#: Only the whole name says whether such a file is a shard: a.tar.gz is, and labels.csv.gz is not.
_UNSURE = {".gz", ".bz2", ".xz", ".npy"}


def with_format(source: Source, request: Request, options: StorageOptions) -> Source:
    """A new source, as far as the request and its name decide."""
    has_column = bool(request.image_column or request.vector_column)
    wanted = request.format or ("parquet" if has_column else None)
    wanted = request.found_formats.get(source.location, wanted)
    is_folder = protocol_of(source.location) is None and Path(source.location).is_dir()
    named = None if is_folder else format_of(source.location)
    if named and protocol_of(source.location) and _is_prefix(source.location, options):
        source, named = replace(source, kind="folder"), None  # as Spark names its folders
    if source.kind == "dataframe":
        if request.image_column:
            raise UsageError("Images in a DataFrame need a file; save it as Parquet and give that.")
        return _as_shards(source, "dataframe", wanted, request) if has_column else source
    if wanted == "files" or not (wanted or named):
        return source
    if not named and source.kind == "folder":
        is_guess = wanted == "parquet" and not (request.format or has_column)
        if wanted == "text" or (is_guess and not _has_image_parts(source.location, options)):
            logging.getLogger("cbir_dist").warning("Reading %a as a catalogue.", source.location)
            return replace(source, kind="parts")
        return _as_shards(source, "shards", wanted, request)
    if named != (wanted or named) or (has_column and named != "parquet"):
        raise UsageError(f"{source.location} is not a {wanted} file; check the options.")
    if named == "parquet" and not (wanted or _holds_images(source.location, options)):
        return source
    return _as_shards(source, "shard", named, request)


def shard_format(name: str) -> str | None:
    return format_of(name) or (table_beside(name) and "npy")


def format_among(folder: str, ignored: Counter[str], options: StorageOptions) -> str | None:
    """The format of the shards among the files that a listing has left out."""
    for kind, ends in LISTED_AS.items():
        if (seen := set(ends) & set(ignored)) - _UNSURE:
            return kind
        if seen:
            found = list_folder(folder, [b""], storage_options=options, extensions=seen)
            if kind in (shard_format(os.fsdecode(n)) for n in found.files["path"].to_pylist()):
                return kind
    return None


def _is_prefix(location: str, options: StorageOptions) -> bool:
    (status,) = read_statuses([location], options)
    with suppress(StorageError):
        return isinstance(status, FileNotFoundError) and bool(Store(location, options).children(""))
    return False


def _has_image_parts(folder: str, options: StorageOptions) -> bool:
    """The first table that can be read decides."""
    for part in parts_in(folder, options):
        if format_of(part.location):
            with suppress(ValueError, OSError):
                return holds_images(part)
    return False


def _holds_images(location: str, options: StorageOptions) -> bool:
    """A table with a column of paths is a catalogue, whatever else it holds."""
    (status,) = read_statuses([location], options)
    if isinstance(status, Exception):
        return False  # loading it as a catalogue will say what is wrong
    with suppress(ValueError, OSError):
        return holds_images(Shard(location, status.size or 0, status.token, None, options))
    return False


def _as_shards(source: Source, kind: SourceKind, form: str | None, request: Request) -> Source:
    columns = {"image_column": request.image_column, "vector_column": request.vector_column}
    source = replace(source, kind=kind, format=form, **columns)
    what = "ready-made vectors" if source.has_vectors else f"images in {form} files"
    logging.getLogger("cbir_dist").warning("Reading %a as %s.", source.location, what)
    return source
