"""Refusing a file that two sources name, which would be found twice."""

import os
from collections.abc import Sequence
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.errors import SourceError
from cbir_dist.locations import join
from cbir_dist.sources.exclusion import Exclusion
from cbir_dist.store import Source


def check_listed_once(sources: Sequence[tuple[Source, pa.Table]]) -> None:
    """Each source comes with its listed files. A folder's are not looked at."""
    folders = [source for source, _ in sources if source.kind == "folder"]
    catalogues = {source.location: files for source, files in sources if source.kind != "folder"}
    for (one, files), (other, others) in combinations(catalogues.items(), 2):
        if len(shared := files["path"].filter(pc.is_in(files["path"], others["path"]))):
            raise _twice(os.fsdecode(shared[0].as_py()), one, other)
    for location, files in catalogues.items():
        for folder in folders:
            prefix, exclusion = join(folder.root, ""), Exclusion(folder.exclude, folder.root)
            below = files["path"].filter(pc.starts_with(files["path"], os.fsencode(prefix)))
            for path in map(os.fsdecode, below.to_pylist()):
                if not exclusion.of_path("", path.removeprefix(prefix)):
                    raise _twice(path, folder.location, location)


def _twice(path: str, one: str, other: str) -> SourceError:
    return SourceError(
        f"{path} is in both {one} and {other}; drop one of the two sources, "
        "or leave the file out of one with --exclude."
    )
