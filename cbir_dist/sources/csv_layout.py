"""CSV sniffing for tables of paths: the separator, the header, and which column is which.

The `csv` module splits the cells. General sniffers, DuckDB's included, do not know that one column
names images, and so misread a comma in a file's name or a title above the header.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cbir_dist.errors import SourceError
from cbir_dist.images.formats import EXTENSIONS

#: Other headings that people use, best first, without case or punctuation.
_SYNONYMS = {
    "path": "filepath imagepath fullpath url imageurl uri filename file image paths",
    "label": "class category classname labels",
}
#: Those least likely to occur within a value come first.
_SEPARATORS = "\t;|,"
_IMAGE = rf"\.({'|'.join(sorted(extension[1:] for extension in EXTENSIONS))})"
_IMAGE_NAME = re.compile(rf"{_IMAGE}$", re.IGNORECASE)
_OTHER_PATH = re.compile(r"[a-z][a-z0-9+.-]+://|\.{0,2}/[^/\s]", re.IGNORECASE)
_CELL_AFTER_PATH = re.compile(rf"\S *\t+ *\S|{_IMAGE}\"? *[,;|]", re.IGNORECASE)


class Layout(NamedTuple):
    #: None where each line is one path.
    separator: str | None
    #: Empty where there is no header.
    header: list[str]
    #: Every column's name, after synonyms are replaced and blanks are filled in.
    names: list[str]
    #: The number of the line before the first row of data; 0 if there is none.
    line: int
    #: How sure the guess is: 2 if a header names the columns, 1 if a cell names an image, else 0.
    evidence: int = 0


def find_layout(top: list[str], plain_text: bool, columns: Sequence[str]) -> Layout:
    """From a file's first lines: the separator, and the header or first path below any titles."""
    layouts = [found for mark in _SEPARATORS if (found := _layout_with(mark, top, columns))]
    # A wrong separator leaves cells joined, so among equals the one with most columns is right.
    best = max(layouts, key=lambda layout: (layout.evidence, len(layout.names)), default=None)
    several_headings = best is not None and best.evidence == 2 and len(best.header) > 1
    if len(columns) == 1 and not several_headings and _one_path_a_line(top, plain_text):
        best = _layout_with(None, top, columns) or Layout(None, [], list(columns), 0)
    if best is None:
        raise SourceError(
            f"No header or image path is in its first {len(top)} line(s); put a header that names "
            f"{' and '.join(columns)} above the rows."
        )
    return best._replace(names=standard_names(best.names, columns))


def standard_names(headings: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The headings, with those that stand for `columns` renamed to them."""
    names = renamed(headings, columns)
    for wanted in columns:
        if wanted not in names:
            raise SourceError(
                f"There is no column named {wanted}, only {', '.join(names[:8])}; "
                f"put a header that names {' and '.join(columns)} above the rows."
            )
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SourceError(f"Two columns are named {repeated[0]}; rename one.")
    return names


def renamed(headings: Sequence[str], columns: Sequence[str]) -> list[str]:
    names = [name.strip() or f"column_{place}" for place, name in enumerate(headings, 1)]
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    for wanted in columns:
        spellings = [wanted, *_SYNONYMS.get(wanted, "").split()]
        if wanted not in names and (found := [word for word in spellings if word in plain]):
            names[plain.index(found[0])] = wanted
    return names


def split_rows(lines: Iterator[str], separator: str | None) -> Iterator[tuple[int, list[str]]]:
    """The number of its last line, and its cells, for each row that is not blank.

    Empty cells at the end of a row are dropped.
    """
    if separator is None:
        for number, line in enumerate(lines, 1):
            if cell := line.strip():
                quoted = cell[0] == cell[-1] == '"'
                yield number, [cell[1:-1].replace('""', '"') if quoted else cell]
        return
    # Read leniently, an unclosed quote would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for row in reader:
            number, cells = reader.line_num, [cell.rstrip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except csv.Error as error:
        raise SourceError(f"Line {number + 1} is not CSV ({error}); check its quotes.") from error


def _one_path_a_line(top: list[str], plain_text: bool) -> bool:
    """Whether the file is a plain list of paths, in which a comma is part of a name."""
    if any(map(_CELL_AFTER_PATH.search, top)):
        return False
    undivided = [line.strip() for line in top if not set(line) & set(_SEPARATORS)]
    return plain_text or any(map(is_path, undivided))


def _layout_with(separator: str | None, top: list[str], columns: Sequence[str]) -> Layout | None:
    """The layout if this were the separator; None if it reveals neither header nor path."""
    rows: list[tuple[int, list[str]]] = []
    with suppress(SourceError):  # a wrong separator, or a quoted cell cut short
        rows.extend(split_rows(iter(top), separator))
    start = next((i for i, (_, cells) in enumerate(rows) if any(map(is_path, cells))), len(rows))
    # A title such as "Image" can look like a header. The real one has more cells.
    headers = [row for row in rows[:start] if set(columns) <= set(renamed(row[1], columns))]
    if headers:
        line, header = max(headers, key=lambda row: len(row[1]))
        return Layout(separator, header, renamed(header, columns), line, evidence=2)
    if start == len(rows):
        return None
    # No heading is known. The row above the first path is a header if it is as wide as the data.
    line, above = rows[start - 1] if start else (0, [])
    first, width = rows[start][1], max(len(cells) for _, cells in rows[start:])
    header = above if len(above) == width > 1 else []
    names = renamed(header or [""] * width, columns)
    images = [place for place, cell in enumerate(first) if _IMAGE_NAME.search(cell)]
    if "path" not in names:
        names[images[0] if images else list(map(is_path, first)).index(True)] = "path"
    missing = [name for name in columns if name not in names]
    others = [place for place, name in enumerate(names) if name not in columns]
    if len(missing) == len(others) == 1:
        names[others[0]] = missing[0]
    return Layout(separator, header, names, line, evidence=bool(images))


def is_path(cell: str) -> bool:
    return bool(_IMAGE_NAME.search(cell) or _OTHER_PATH.match(cell))
