"""Tasks that do no work, and return what the real ones would for a very large folder.

The folder has sub-folders of 1,000 thumbnails. A file's path is made from its number.
"""

import os
from dataclasses import replace as changed
from functools import cache
from itertools import pairwise
from unittest.mock import patch
from uuid import uuid4

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from cbir_dist.indexing import diff, extract, fit, hash_index, list_sources, transform
from cbir_dist.indexing.changes import Changes
from cbir_dist.indexing.existing import EXISTING
from cbir_dist.indexing.ranges import Extent
from cbir_dist.sources.folder import FILES_PER_TASK
from cbir_dist.sources.listing import FILES, Listing
from cbir_dist.store import Store, history
from cbir_dist.store.backends import SCRATCH
from cbir_dist.store.records import Stored
from cbir_dist.store.store import new_name

PER_FOLDER, FILE_BYTES = 1000, 10_000
#: In an update, one file in so many has changed.
CHANGED_EVERY = 100_000
#: These name the number of files, and a small real index whose records the stand-ins copy.
ROWS, TEMPLATE = "CBIR_SIMULATED_ROWS", "CBIR_SIMULATED_TEMPLATE"


def install():
    """In the client, which then submits these in place of the real tasks."""
    for module, tasks in {
        list_sources: [list_piece, summarise_piece],
        diff: [listed_in, diff_range],
        hash_index: [load_hashes],
        extract: [extract_partition],
        fit: [smallest_hashes, summarise, fit_model],
        transform: [transform_segment],
    }.items():
        for task in tasks:
            name = getattr(task, "replaces", task.__name__)
            patch.object(module, name, task).start()


def prepare_workers():
    hash_index._RECORDS_PER_PAGE = 1


def replaces(name):
    def mark(task):
        task.replaces = name
        return task

    return mark


@cache
def template():
    return history.head(Store.at(os.environ[TEMPLATE]))


def path_of(number):
    return b"%06d/%09d.jpg" % (number // PER_FOLDER, number)


def number_of(path):
    return int(path[7:16] or 0)


def list_piece(task):
    folders, most = task.keywords["prefixes"], FILES_PER_TASK // PER_FOLDER
    if folders == [b""]:
        folders, most = [b"%06d" % n for n in range(int(os.environ[ROWS]) // PER_FOLDER)], 0
    first = int(folders[0]) * PER_FOLDER
    files = range(first, first + PER_FOLDER * len(folders[:most]))
    listing = Listing(FILES.empty_table(), folders[most:])
    return uuid4().hex, listing, files


def summarise_piece(step, result):
    attempt, listing, files = result
    ends = (path_of(files[0]), path_of(files[-1])) if files else (None, None)
    return attempt, Extent(len(files), *ends, list(map(path_of, files[::step]))), listing


def listed_in(paths, attempt, result):
    files = result[2]
    stop = files.stop if paths.stop is None else min(files.stop, number_of(paths.stop))
    return range(max(files.start, number_of(paths.start)), stop)


def diff_range(rules, read_rows, more, listed):
    files = range(min(part.start for part in listed), max(part.stop for part in listed))
    if rules.committed:
        files = files[-files.start % CHANGED_EVERY :: CHANGED_EVERY]
    if not files:
        return diff.Plan((), Changes())
    cuts = diff._cuts(pa.chunked_array([np.full(len(files), FILE_BYTES)]), rules)
    parts = [files[first:stop] for first, stop in pairwise(cuts)]
    tables = [Stored(new_name(SCRATCH), f"{p.start} {p.stop} {p.step}") for p in parts]
    source = rules.listing.source
    work = [diff.WorkItem(source, t, len(p)) for t, p in zip(tables, parts, strict=True)]
    return diff.Plan(tuple(work), Changes())


def load_hashes(context, placed):
    """One record in 256. With a page for each, the table of pages has its real size."""
    count = sum(segment.images for _, segment in placed) // 256
    return np.random.default_rng().integers(2**64, size=(count, 3), dtype=np.uint64)


def _file_like(model, folder, rows):
    checksums = {name: uuid4().hex[:16] for name in ("checksum", "document")}
    name = "/".join([folder, *model.name.split("/")[-2:]])
    parts = model.row_checksums and Stored(f"{name[:-5]}checksums", uuid4().hex[:16])
    shape = (rows, *model.shape[1:])
    return replace(model, name=name, shape=shape, row_checksums=parts, **checksums)


@replaces("extract")
def extract_partition(context, work, isolated, topic, hashes):
    files, model = range(*map(int, work.table.checksum.split())), template().segments[0]
    folder, count = new_name(f"segments/{context.base:010d}"), len(files)
    segment = replace(
        model,
        folder=folder,
        source=work.source.id,
        rows=count,
        images=count,
        first_path=path_of(files[0]),
        last_path=path_of(files[-1]),
        table=Stored(f"{folder}/rows.parquet", uuid4().hex[:16]),
        columns={n: _file_like(column, folder, count) for n, column in model.columns.items()},
        vectors={},
    )
    digests = pa.py_buffer(np.random.default_rng().bytes(32 * count))
    new = {"sha256": pa.Array.from_buffers(pa.binary(32), count, [None, digests])}
    new["is_image"], old = np.ones(count, bool), {}
    if hashes.segments:
        starts = np.array([number_of(segment.first_path) for segment in hashes.segments])
        old["segment"] = starts.searchsorted(files, "right") - 1
        old["row"], old["is_image"] = np.array(files) - starts[old["segment"]], new["is_image"]
    new, old = (
        pa.table([known.get(f.name, pa.nulls(count, f.type)) for f in EXISTING], schema=EXISTING)
        for known in (new, old)
    )
    changes = Changes.replacing(work.source.id, new, old, context.is_first_build)
    return extract.Extracted([segment], changed(changes, read=count, decoded=count))


def smallest_hashes(store, size, segment):
    return np.zeros(1, np.uint64)


def summarise(store, spec, segment, cutoff):
    return fit.Statistics(np.zeros(1, np.int64), [], [])


@replaces("fit")
def fit_model(context, spec, images, statistics):
    model = template().descriptors[0].model
    context.store.write(model.file.name, Store.at(os.environ[TEMPLATE]).read(model.file))
    return replace(model, fitted_on=images)


@replaces("transform")
def transform_segment(context, descriptors, segment):
    ((name, model),), folder = template().segments[0].vectors.items(), new_name("vectors")
    arrays = {n: _file_like(array, folder, segment.images) for n, array in model.arrays.items()}
    return replace(segment, vectors={name: replace(model, arrays=arrays)})
