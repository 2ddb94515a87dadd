"""Reading a column of text as the numbers, dates or booleans that a spreadsheet showed.

`1.200` and `03/02/2024` mean different things in different countries. Each column is therefore
read under every convention, and is converted only if the file leaves one reading.
"""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
#: A decimal fraction in some countries, and a whole number in others.
THOUSANDS_OR_FRACTION = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
CURRENCY = r"(?:(?:US|[ACR])?\$|[€£¥￥₹₩₽₺₪]|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr)\b|zł|Kč)"
MONTHS = "january february march april may june july august september october november december"

#: How programs write a missing value. In a column of text these stay: NA is Namibia.
_MISSING = r"(?i)^(n/?a|na[nt]|<na>|null|none|\\N|[-–—]?|#[a-z/0]+[!?]?)$"
_SPACE = "[ \u00a0\u202f]"
_DATE_AND_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<date>\w+(?:[-/.:, ]+\w+?){2})"
    r"(?:(?:,? |t| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s?(?P<half>[ap]m)?\s?(?P<zone>(?:z|utc|gmt)|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)?)?"
)
_EPOCH = datetime(1970, 1, 1)
_SAMPLE = 100


def typed_columns(
    texts: Mapping[str, pa.ChunkedArray], separator: str
) -> tuple[dict[str, pa.ChunkedArray], dict[str, int]]:
    """The columns that can be typed; and for each ambiguous one, the first row in doubt."""
    readings = {name: _readings(values) for name, values in texts.items()}
    # A column that can be read in only one way shows the convention of the whole file.
    shown = {next(iter(found)) for found in readings.values() if len(found) == 1}
    if separator == "," and "," in shown:
        shown.add(".")  # here "4,5" may as well be a list, and must not turn 1.234 into 1234
    typed, ambiguous = {}, {}
    for name, found in readings.items():
        likely = [values for convention, values in found.items() if convention in shown]
        # Programs write 1.234 for a fraction, and seldom separate their cells with semicolons.
        by_program = "." in found and separator != ";" and not _has(texts[name], f",|{CURRENCY}")
        choices = likely or ([found["."]] if by_program else [*found.values()])
        if different := [values for values in choices if not values.equals(choices[0])]:
            ambiguous[name] = pc.index(pc.not_equal(choices[0], different[0]), True).as_py()
        elif choices:
            typed[name] = choices[0]
    return typed, ambiguous


def without_missing(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Null in place of `n/a`, `#DIV/0!` and the like."""
    missing = pc.match_substring_regex(texts, _MISSING)
    return pc.if_else(missing, pa.nulls(len(texts), pa.string()), texts)


def all_match(texts: pa.ChunkedArray, pattern: str) -> bool:
    """Whether every value matches, and there is at least one."""
    return bool(pc.all(pc.match_substring_regex(texts, pattern)).as_py())


def _has(texts: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _readings(texts: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
    """The column's values under each convention that fits all of them."""
    texts = without_missing(texts)
    if all_match(texts, r"^(0|-?[1-9]\d{0,17})$"):
        return {"integer": texts.cast(pa.int64())}
    if all_match(texts, r"(?i)^(true|false)$"):
        return {"boolean": texts.cast(pa.bool_())}
    sample = texts.drop_null()[:_SAMPLE]
    if not len(sample) or all_match(texts, ISO_TIME):  # filters read these as they are
        return {}
    readers: dict[str, Callable[[pa.ChunkedArray], pa.ChunkedArray | None]] = {
        **{mark: partial(_numbers, decimal_mark=mark) for mark in ".,"},
        **{order: partial(_times, order=order) for order in ("dmy", "mdy", "ymd")},
    }
    found = {name: read(texts) for name, read in readers.items() if read(sample) is not None}
    return {name: values for name, values in found.items() if values is not None}


def _numbers(texts: pa.ChunkedArray, decimal_mark: str) -> pa.ChunkedArray | None:
    """None unless all are numbers. Nor are 007, +44 and 20-digit codes, which would be altered."""
    group = f"(?:[{',' if decimal_mark == '.' else '.'}'’]|{_SPACE})"
    whole = rf"(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}({group}\d\d){{0,3}}({group}\d{{3}}){{1,4}})"
    fraction = rf"{whole}?[{decimal_mark}]\d+"
    pattern = rf"^-?({fraction}([eE][+-]?\d\d?|%)?|{whole}([eE][+-]\d\d?|%)?)$"
    if not all_match(texts, pattern):
        currencies = pc.struct_field(pc.extract_regex(texts, f"(?P<sign>{CURRENCY})"), "sign")
        if pc.count_distinct(currencies).as_py() > 1:
            return None
        for written, plain in (
            (rf"^([-−(]?){CURRENCY}{_SPACE}*|{_SPACE}*{CURRENCY}(\)?)$", r"\1\2"),
            (rf"{_SPACE}%", "%"),
            (r"^\((.+)\)$|^(.+)-$|^−(.+)", r"-\1\2\3"),
        ):
            texts = pc.replace_substring_regex(texts, written, plain)
        if not all_match(texts, pattern):
            return None
    texts = pc.replace_substring(pc.replace_substring_regex(texts, group, ""), decimal_mark, ".")
    if _has(texts, r"^-?\d{16}"):
        return None
    if all_match(texts, r"^-?\d+$"):
        return texts.cast(pa.int64())
    if _has(texts, "%") and not all_match(texts, "%"):  # is a bare 15 then 15% or 1500%?
        return None
    return pc.replace_substring(texts, "%", "e-2").cast(pa.float64())


def _times(texts: pa.ChunkedArray, order: str) -> pa.ChunkedArray | None:
    """None unless all are dates, and all or none have a zone."""
    distinct = pc.unique(texts).drop_null()
    try:
        moments = [_moment(text.lower(), order) for text in distinct.to_pylist()]
    except ValueError:
        return None
    zones = {moment.tzinfo for moment in moments}
    if len(zones) > 1:
        return None
    ticks = [(moment.replace(tzinfo=None) - _EPOCH) // timedelta.resolution for moment in moments]
    times = pa.array(ticks, pa.timestamp("us", "UTC" if UTC in zones else None))
    if not _has(texts, r"\d:\d"):
        times = times.cast(pa.date32())
    return pc.take(times, pc.index_in(texts, distinct))


def _moment(text: str, order: str) -> datetime:
    if not (parts := _DATE_AND_TIME.fullmatch(text)):
        raise ValueError(text)
    moment = _day(parts["date"], order)
    if parts["hour"]:
        hour = int(parts["hour"])
        if parts["half"]:
            hour = hour % 12 + 12 * (parts["half"] == "pm")
        moment = moment.replace(hour=hour, minute=int(parts["minute"]))
        moment += timedelta(seconds=float((parts["second"] or "0").replace(",", ".")))
    if parts["zone"]:
        offset = re.sub("[a-z]", "", parts["zone"]) or "Z"
        moment = datetime.fromisoformat(moment.isoformat() + offset).astimezone(UTC)
    return moment


@lru_cache(1 << 16)
def _day(text: str, order: str) -> datetime:
    """`order` is that of day, month and year, and counts only where the text leaves it open."""
    if name := re.search(r"[a-z]{3,}", text):
        [month] = [n for n, full in enumerate(MONTHS.split(), 1) if full.startswith(name[0])]
        fields = re.split(r"[-/., ]+", re.sub(r"[a-z]{3,}|(?<=\d)(st|nd|rd|th)", "", text))
        day, year = filter(None, fields)
        if len(day) == 4:
            day, year = year, day
    else:
        if re.fullmatch(r"\d{4}([-/.:])\d\d?\1\d\d?", text):
            order = "ymd"
        elif re.fullmatch(r"\d\d?\. ?\d\d?\. ?\d{4}", text):  # no country puts the month first here
            order = "dmy"
        elif not re.fullmatch(r"\d\d?([-/])\d\d?\1\d+|\d\d\.\d\d\.\d\d", text):
            raise ValueError(text)
        numbers = dict(zip(order, re.findall(r"\d+", text), strict=True))
        day, month, year = numbers["d"], int(numbers["m"]), numbers["y"]
    if len(year) == 2 and not "30" <= year < "70":  # programs disagree on the century of those
        year = ("20" if year < "30" else "19") + year
    if len(year) != 4 or len(day) > 2:
        raise ValueError(text)
    return datetime(int(year), month, int(day))
