"""Catalogues: sources that name their images in a table, with metadata beside each."""

import logging
import os
import posixpath
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.errors import SourceError, UsageError
from cbir_dist.locations import (
    WEB_PROTOCOLS,
    PathLike,
    StorageOptions,
    absolute,
    holds_secret,
    join,
    origin_of,
    protocol_of,
    reason_of,
    recordable,
    redact,
)
from cbir_dist.sources.cells import typed_columns
from cbir_dist.sources.csv_layout import standard_names
from cbir_dist.sources.exclusion import excluded_paths
from cbir_dist.sources.keys import as_identifiers, key_column
from cbir_dist.sources.listing import FILES, RESTING, ROW, UNUSABLE, Listing, identities
from cbir_dist.sources.metadata import (
    RESERVED,
    as_text,
    metadata_json,
    seen_types,
    storable,
)
from cbir_dist.sources.protocol import ListingTask
from cbir_dist.sources.tables import (
    SEPARATOR,
    TABLE_EXTENSIONS,
    extension_of,
    read_table,
    row_name,
    without_row_numbers,
)
from cbir_dist.storage.files import read_statuses

_ROWS_PER_TASK = 10_000
_PATHS = (str, bytes, os.PathLike)
#: In a loaded catalogue's schema: what to tell the user if it is indexed, and not just queried.
_NOTICES = b"notices"
#: The column that says why a row is skipped, if any is.
_UNUSABLE = "cbir: unusable"


@dataclass(frozen=True)
class Catalogue:
    """The client reads the table, which workers may not see; they ask storage about its rows."""

    table: pa.Table
    name: str
    key: str | None
    exclude: Sequence[str]
    #: Gives the paths that are not to be asked about in this run, each with its last failure.
    resting: Callable[[], Mapping[bytes, str]]
    storage_options: StorageOptions = field(repr=False)
    #: How many rows of its file come before the table.
    first: int = 0

    def begin(self) -> Listing:
        table, keys = self.table, None
        if self.key is None:
            table = _without_repeats(table, self.name, self.first)
        else:
            keys = key_column(table, self.key, self.name, self.first)
        listing, types = catalogue_files(table, self.exclude, keys)
        resting, files = self.resting(), listing.files
        rests = pc.is_in(files["path"], pa.array(resting, pa.binary()))
        unlisted = {path: resting[path] for path in files["path"].filter(rests).to_pylist()}
        if unlisted and self.key:
            files = files.set_column(2, "token", pc.if_else(rests, RESTING, files["token"]))
        elif unlisted:
            files = files.filter(pc.invert(rests))
        if ROW in table.column_names:
            types = seen_types(types, table)
        return replace(listing, files=files, unlisted=unlisted, types=types)

    def tasks_after(self, piece: Listing, threads: int) -> list[ListingTask]:
        return [partial(fill_tokens, run, self.storage_options) for run in sorted_runs(piece.files)]


def sorted_runs(files: pa.Table) -> list[pa.Table]:
    """A task's worth of rows each. They are in order, so that each meets few ranges of the diff."""
    order = pc.sort_indices(identities(files))
    # `take` copies, whereas a pickled slice would carry the whole table with it.
    return [files.take(order[i : i + _ROWS_PER_TASK]) for i in range(0, len(order), _ROWS_PER_TASK)]


def is_catalogue(location: PathLike) -> bool:
    """Whether a source is a table of paths rather than a folder."""
    place = absolute(location)
    if extension_of(place) not in TABLE_EXTENSIONS:
        return False
    return protocol_of(place) is not None or not Path(place).is_dir()


def load_catalogue(
    source: Any, storage_options: StorageOptions = None, for_index: bool = False
) -> pa.Table:
    """A catalogue file, DataFrame or Arrow table as `path`, perhaps `version`, and typed metadata.

    Paths are absolute. They are text, or bytes if one of them is not UTF-8. `for_index` keeps
    repeated paths, and in a list of web URLs marks the unusable rows and does not refuse them.
    """
    if not isinstance(source, str | os.PathLike):
        return loaded(_from_frame(source), "The catalogue", str(Path.cwd()), 0, for_index)
    table = read_table(place := absolute(source), storage_options, allow_empty=for_index)
    return loaded(table, redact(place), folder_of(place), 0, for_index)


def loaded(table: pa.Table, name: str, folder: str, first: int, for_index: bool) -> pa.Table:
    """`load_catalogue` for rows that have been read, and that follow `first` others."""
    written, paths, unusable = _with_slashes(table["path"].to_pylist()), [], {}
    is_dirty = for_index and any(map(_is_web, written))
    for row, path in enumerate(written, first + 1):
        try:
            paths.append(_located(_tidied(path) if is_dirty else path, folder, name, row))
        except (SourceError, UsageError) as error:
            if not is_dirty:
                raise
            paths.append(f"{name}, row {row}")
            is_secret = isinstance(error, UsageError) and holds_secret(url := _tidied(path))
            unusable[row] = f"{_shown(url)} holds a secret" if is_secret else "no URL"
    try:
        columns = {"path": pa.array(paths, pa.string())}
    except UnicodeEncodeError:
        columns = {"path": pa.array(list(map(os.fsencode, paths)), pa.binary())}
    others, notices = other_columns(without_row_numbers(table).drop_columns("path"), name)
    if unusable:
        rows = range(first + 1, first + 1 + len(paths))
        others[_UNUSABLE] = pa.array(map(unusable.get, rows), pa.string())
    columns |= others
    notes = {_NOTICES: "\n".join(notices).encode(errors="backslashreplace")} if notices else None
    table = pa.Table.from_arrays([*columns.values()], [*columns], metadata=notes)
    return table if for_index else _distinct(table, name)


def _distinct(table: pa.Table, name: str) -> pa.Table:
    table = _without_repeats(table, name, 0)
    if _UNUSABLE in table.column_names:
        return table.filter(table[_UNUSABLE].is_null()).drop_columns(_UNUSABLE)
    return table


def _is_web(path: object) -> bool:
    text = _text_of(path)
    return "://" in text and protocol_of(text.strip()) in WEB_PROTOCOLS


def _text_of(cell: object) -> str:
    return cell if isinstance(cell, str) else os.fsdecode(cell) if isinstance(cell, bytes) else ""


def _tidied(path: object) -> str:
    """A cell of a list of URLs. One that has lost its "https://" may still hold a signature."""
    text = _text_of(path)
    if protocol := protocol_of(text.strip()):
        return text.strip() if protocol in WEB_PROTOCOLS or _is_known(protocol) else ""
    if not text.strip():
        return ""
    url = "https://" + text.strip().lstrip("/")
    return url if "?" in text and holds_secret(url) else text


def _is_known(protocol: str) -> bool:
    from fsspec import available_protocols, registry

    return protocol in registry or protocol in available_protocols()


def _shown(url: str) -> str:
    """`redact` takes a URL to end at a space, which one from a list need not."""
    return redact(url.replace(" ", "%20").replace("'", "%27"))


def other_columns(
    table: pa.Table, name: str, has_version: bool = True
) -> tuple[dict[str, pa.ChunkedArray], list[str]]:
    """`version` and the metadata, under the names that they will have; and notices about them."""
    given = {heading: storable(table[heading]) for heading in table.column_names}
    columns, notices = {}, []
    version = next((heading for heading in given if heading.lower() == "version"), None)
    if version and has_version:
        columns["version"] = as_identifiers(given.pop(version))
    if (separator := (table.schema.metadata or {}).get(SEPARATOR)) is not None:
        typed, ambiguous = typed_columns(given, separator.decode())
        given |= typed
        notices += [
            f"{name}, {row_name(table, row)}: {heading} is {given[heading][row].as_py()!r}, which "
            "can be read in more than one way, so the column stays text and filters cannot "
            "compare it; write numbers as 1200 or 1.2, and dates as 2024-01-31."
            for heading, row in ambiguous.items()
        ]
    for heading, values in given.items():
        new = heading
        if heading.lower() in RESERVED or heading in columns:
            while new.lower() in map(str.lower, [*given, *columns]):
                new = f"meta_{new}"
            notices.append(
                f"{name} has a column {heading}, a name that is reserved; "
                f"in results and filters it is {new}."
            )
        columns[new] = values
    return columns, notices


def folder_of(location: str) -> str:
    """Where the relative paths in a table at this location start."""
    return location.rpartition("/")[0] or "/"


def resolve(path: str, folder: str) -> str:
    """The absolute location of a path in a table."""
    if path.startswith("/"):  # as `absolute` would, in a third of its time
        return os.path.abspath(path)  # noqa: PTH100
    if protocol_of(path) or path.startswith("~/"):
        return absolute(path)
    origin = origin_of(folder)
    if origin and "/." not in "/" + path:
        return join(folder, path)  # not normalised, since an S3 key may hold "//"
    return origin + posixpath.normpath(join(folder[len(origin) :] or "/", path))


def catalogue_files(
    table: pa.Table, exclude: Sequence[str] = (), keys: pa.ChunkedArray | None = None
) -> tuple[Listing, dict[str, str]]:
    """A loaded catalogue as a listing, and its metadata's types. Storage is not asked."""
    for notice in (table.schema.metadata or {}).get(_NOTICES, b"").decode().splitlines():
        logging.getLogger("cbir_dist").warning("%s", notice)
    keys = pa.nulls(len(table), pa.binary()) if keys is None else keys
    excluded = excluded_paths(table["path"], exclude, "")
    ignored = +Counter(excluded=int(excluded.sum()))
    if ignored:
        table, keys = table.filter(~excluded), keys.filter(~excluded)
    tokens = pa.nulls(len(table), pa.string())
    if "version" in table.column_names:
        versions = table["version"].to_pylist()
        tokens = pa.array([f"version:{text}" if text else None for text in versions], pa.string())
    others = [
        name for name in table.column_names if name not in ("path", "version", _UNUSABLE, ROW)
    ]
    metadata, types = metadata_json(table.select(others))
    if _UNUSABLE in table.column_names:
        tokens = pc.coalesce(pc.binary_join_element_wise(UNUSABLE, table[_UNUSABLE], ""), tokens)
        metadata = pc.if_else(table[_UNUSABLE].is_null(), metadata, None)
    arrays = [table["path"].cast(pa.binary()), pa.nulls(len(table), pa.int64()), tokens, metadata]
    files = pa.Table.from_arrays([*arrays, keys], schema=FILES)
    files = files.append_column(ROW, table[ROW]) if ROW in table.column_names else files
    return Listing(files, ignored=ignored), types


def fill_tokens(files: pa.Table, storage_options: StorageOptions = None) -> Listing:
    """Fetch the size and change token of each row that has no version.

    A file that cannot be examined is left out and reported, so that its image is not removed.
    """
    if not files["token"].null_count:
        return Listing(files)
    paths, sizes, tokens = (files[name].to_pylist() for name in ("path", "size", "token"))
    asked = [row for row, token in enumerate(tokens) if token is None]
    statuses = read_statuses([os.fsdecode(paths[row]) for row in asked], storage_options)
    unlisted, missing = {}, []
    for row, status in zip(asked, statuses, strict=True):
        if isinstance(status, Exception) and files["key"][row].is_valid:
            tokens[row] = ""  # the read will fail too, and the row of this key stay as it is
        elif isinstance(status, Exception):
            unlisted[paths[row]] = reason_of(status)
            if isinstance(status, FileNotFoundError):
                missing.append(paths[row])
        else:
            sizes[row], tokens[row] = status
    for path, cause in _misspellings(missing, storage_options).items():
        unlisted[path] += f"; {cause}"
    for name, values in (("size", sizes), ("token", tokens)):
        kind = FILES.field(name)
        files = files.set_column(files.column_names.index(name), kind, pa.array(values, kind.type))
    return Listing(files.filter(files["token"].is_valid()), unlisted=unlisted)


def _misspellings(missing: list[bytes], storage_options: StorageOptions) -> dict[bytes, str]:
    """The cause, for each missing file whose path is spelled in another system's way."""
    causes, guesses = {}, []
    for path in map(os.fsdecode, missing):
        if re.search(r"\\(?!x[89a-f][0-9a-f])|/[A-Za-z]:/", path):  # exports spell bytes as \xNN
            causes[path] = "this is a Windows path: write it with / and with no drive letter"
        forms = {form: unicodedata.normalize(form, path) for form in ("NFC", "NFD")}
        guesses += [(path, form, other) for form, other in forms.items() if other != path]
    statuses = read_statuses([other for *_, other in guesses], storage_options) if guesses else ()
    for (path, form, _), status in zip(guesses, statuses, strict=True):
        if not isinstance(status, Exception):
            causes[path] = (
                f"the file's name has the same accents in another Unicode form, {form}: "
                f"normalise the catalogue's paths to {form}"
            )
    return {os.fsencode(path): cause for path, cause in causes.items()}


def _with_slashes(paths: list[Any]) -> list[Any]:
    """Relative paths from Windows. A backslash in the odd name is taken to be part of that name."""
    converted, changed = [], 0
    for text in map(_text_of, paths):
        if "/" in text or text[:1] == "\\" or text[1:3] == ":\\":
            return paths
        converted.append(text.replace("\\", "/"))
        changed += "\\" in text
    return converted if 2 * changed > len(paths) else paths


def _from_frame(frame: Any) -> pa.Table:
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(frame, pandas.DataFrame)):
        if hasattr(frame, "__dask_graph__"):
            return _from_frame(frame.compute())
        if not hasattr(frame, "__arrow_c_stream__"):
            raise UsageError(
                f"A {type(frame).__name__} is not a source; give a folder, a catalogue file or a "
                "DataFrame with a path column."
            )
        table = pa.table(frame)
        return table.rename_columns(standard_names(table.column_names, ["path"]))
    if named := [name for name in frame.index.names if name and name not in frame]:
        frame = frame.reset_index(named)
    names = standard_names([str(name) for name in frame.columns], ["path"])
    arrays = []
    for name, (_, values) in zip(names, frame.items(), strict=True):
        if name == "path":
            paths = [os.fsencode(v) if isinstance(v, _PATHS) else None for v in values]
            arrays.append(pa.array(paths, pa.binary()))
            continue
        try:
            arrays.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # objects of mixed or unknown types
            arrays.append(
                pa.array(values.map(as_text, na_action="ignore"), pa.string(), from_pandas=True)
            )
    return pa.Table.from_arrays(arrays, names)


def _located(path: object, folder: str, name: str, row: int) -> str:
    text = _text_of(path)
    if not text or "\0" in text:
        raise SourceError(f"{name} has no usable path in row {row}; fill it in or drop the row.")
    location = resolve(text, folder)
    try:
        return location if location[0] == "/" else recordable(location)
    except UsageError as error:
        raise UsageError(f"{name}, row {row}: {error}") from error


def _without_repeats(table: pa.Table, name: str, first: int) -> pa.Table:
    """Each path's first row. A later one must have the same values, or else be a web URL."""
    if len(table["path"].unique()) == len(table):
        return table
    paths = list(map(os.fsdecode, table["path"].to_pylist()))
    first_rows: dict[str, int] = {}
    firsts = np.array([first_rows.setdefault(path, row) for row, path in enumerate(paths)])
    repeats = np.flatnonzero(firsts != np.arange(len(paths)))
    values = [heading for heading in table.column_names if heading not in ("path", ROW)]
    earlier, later = (
        metadata_json(table.take(pa.array(rows, pa.int64())).select(values))[0].to_pylist()
        for rows in (firsts[repeats], repeats)
    )
    skipped = {}
    for row, one, other in zip(repeats.tolist(), earlier, later, strict=True):
        if one != other and _is_web(paths[row]):
            skipped[f"{name}, row {first + row + 1}"] = f"repeats row {first + firsts[row] + 1}"
        elif one != other:
            raise SourceError(
                f"{name} lists {redact(paths[row])} in rows {first + firsts[row] + 1} and "
                f"{first + row + 1} with different values; keep one of them, or name a column of "
                "ids with --key."
            )
    table = table.take(pa.array(list(first_rows.values()), pa.int64()))
    if not skipped:
        return table
    rows = {"path": pa.array(skipped, table["path"].type), _UNUSABLE: list(skipped.values())}
    return pa.concat_tables([table, pa.table(rows)], promote_options="default")
