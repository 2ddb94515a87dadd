"""Comparisons that SQL would answer wrongly and without complaint.

As text, '9' is more than '10' and '31/01/2024' is after '2024-02-01'. A catalogue's text is
therefore compared as the numbers or times that it plainly spells, and refused if it spells them
in some other way. Each value is judged alone, so that no answer depends on the partitions.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.errors import UsageError
from cbir_dist.sources.cells import (
    CURRENCY,
    ISO_TIME,
    MONTHS,
    THOUSANDS_OR_FRACTION,
    all_match,
    without_missing,
)

_NUMBER = r"^[+-]?(\d{1,15}(\.\d*)?|\.\d+)([eE][+-]?\d\d?)?$"
_YEAR_FIRST = r"^\d{4}[-/]\d\d?[-/]\d\d?"
_ZONED = r":\d\d(\.\d+)? ?([A-Za-z+-].*)$"
_MONTH = "|".join(name[:3] for name in MONTHS.split())
#: Anything that a person would take for a number, an amount, a date or a time.
_QUANTITY = (
    rf"(?i)^{CURRENCY}?[^\pL]*\d[^\pL]*( \pL{{1,4}}|[kmg]b?|[ap]m)?$|^\d{{4}}-\d\d-\d\d"
    rf"|\d[-/. ]+({_MONTH})\pL*[-/., ]+\d|\b({_MONTH})\pL*[-. ]+\d\d?\pL*[-, ]+\d\d"
)
#: Pairs of patterns, for values and for what they are compared with, that sort rightly as text.
_SORTED_AS_TEXT = (
    (r"^\d{4}-\d\d($|-\d\d)", r"\d{4}(-\d\d)?"),
    (r"^\d\d:\d\d$", r"\d\d:\d\d"),
    (r"^\d\d:\d\d:\d\d$", r"\d\d:\d\d:\d\d"),
)


def is_textual(quoted: Sequence[str], ordered: bool) -> bool:
    """Whether a comparison with just these quoted values is surely meant as one of text."""
    return not any(re.search(r"\d" if ordered else _YEAR_FIRST, text) for text in quoted)


def comparable(
    name: str, texts: pa.ChunkedArray, paths: pa.ChunkedArray, quoted: Sequence[str], ordered: bool
) -> pa.ChunkedArray:
    """A catalogue's text as numbers or times, or as it is if it holds neither.

    `quoted` has the quoted values that it is compared with; `ordered` is false for = and IN.
    """
    given = without_missing(texts)
    if given.null_count == len(given):
        return pa.chunked_array([pa.nulls(len(given))])
    for values, bound in _SORTED_AS_TEXT:
        if quoted and all(re.fullmatch(bound, q) for q in quoted) and all_match(given, values):
            return given
    times = pc.match_substring_regex(given, ISO_TIME)
    numbers = pc.and_not(
        pc.match_substring_regex(given, _NUMBER),
        pc.match_substring_regex(given, THOUSANDS_OR_FRACTION),
    )
    dated = any(re.match(_YEAR_FIRST, text) for text in quoted) or pc.any(times).as_py()
    if not dated and pc.all(numbers).as_py():
        return pc.utf8_ltrim(given, "+").cast(pa.float64())
    if pc.all(times).as_py():
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                nanoseconds_cut = pc.replace_substring_regex(given, r"(\.\d{6})\d+", r"\1")
                return nanoseconds_cut.cast(pa.timestamp("us", zone))
        raise UsageError(
            f"Cannot compare {name}: it has an impossible date, or times both with and without a "
            "zone; correct the catalogue and update the index."
        )
    unreadable = pc.invert(times if dated else numbers)
    quantities = pc.match_substring_regex(given, _QUANTITY)
    bounded = any(re.match(f"{_NUMBER}|{_YEAR_FIRST}", text) for text in quoted)
    if not (ordered and (bounded or pc.any(quantities).as_py())):
        unreadable = pc.and_(unreadable, quantities)  # a word is simply unequal to a date
    if (row := pc.index(unreadable, True).as_py()) < 0:
        return texts
    raise UsageError(
        f"Cannot compare {name}: it is the text {texts[row].as_py()!r} for {paths[row].as_py()!r}, "
        "which is not plainly a number or a date. Update the index, after writing numbers as 1200 "
        "or 1.2 and dates as 2024-01-31 in the catalogue; or convert it in the filter, as in "
        f"strptime({name}, '%d/%m/%Y'); or write {name}::TEXT to compare text."
    )


def check_quoted(name: str, kind: str, quoted: Sequence[str]) -> None:
    """Refuse a quoted value that DuckDB would alter to fit `name`, whose SQL type is `kind`.

    It would round '4.6' for an integer, read '01/02/24' as in the year 1, and drop a time's zone.
    """
    for text in quoted:
        if kind.endswith(("INT", "INTEGER")) and not re.fullmatch(r"[+-]?\d+", text):
            fix = "it holds whole numbers; write a number, without quotes"
        elif not kind.startswith(("DATE", "TIMESTAMP")):
            continue
        elif not re.match(_YEAR_FIRST, text):
            fix = "it holds dates; write one as '2024-01-31'"
        elif "ZONE" not in kind and re.search(_ZONED, text):
            fix = "its times have no zone; leave the zone out"
        else:
            continue
        raise UsageError(f"Cannot compare {name} with {text!r}: {fix}.")
