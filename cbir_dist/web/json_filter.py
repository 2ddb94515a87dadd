"""The API's filters: JSON, checked and written as the SQL condition that `Index.query` takes.

A request's text enters the SQL only as a quoted value. Column names come from the index.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from cbir_dist.attributes.quality import MEASURES
from cbir_dist.errors import UsageError

MAX_VALUES = 1000
#: The columns that every index has, with their types.
_OWN_COLUMNS = {"width": "int64", "height": "int64", "size": "int64", "taken": "timestamp[ms]"}
_BOUNDS = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
_EXAMPLE = '{"colour": ["red", "blue"], "price": {"lte": 50}}'


def _all_types(metadata: Mapping[str, str]) -> dict[str, str]:
    taken = set(map(str.lower, metadata))
    return {**metadata, **_OWN_COLUMNS} | {name: "double" for name in MEASURES if name not in taken}


def filterable_types(names: Iterable[str], metadata: Mapping[str, str]) -> dict[str, str]:
    """The type of each of the named columns that the index has."""
    types = _all_types(metadata)
    return {name: types[name] for name in names if name in types}


def checked_columns(given: Iterable[str], metadata: Mapping[str, str]) -> list[str]:
    """The columns of `--filterable`, as the index spells them."""
    known = list(_all_types(metadata))
    spelled = {name.lower(): name for name in known} | {name: name for name in known}
    names = []
    for name in given:
        if not (column := spelled.get(name) or spelled.get(name.lower())):
            raise UsageError(
                f"The index has no column {name!r}; give --filterable some of {', '.join(known)}."
            )
        names.append(column)
    return names


def sql_of(text: str, types: Mapping[str, str]) -> str | None:
    """The condition for a filter on columns of the given types; None for an empty filter."""
    try:
        given = json.loads(text, object_pairs_hook=_without_repeats)
    except UsageError:
        raise
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise UsageError(f"A filter is a JSON object, such as {_EXAMPLE}.")
    terms = []
    for name in sorted(given):  # so that equal filters share an entry in the search's cache
        if name not in types:
            fix = f"use {', '.join(types)}" if types else "start the server with --filterable"
            raise UsageError(f"{name[:40]!r} is not a filterable column; {fix}.")
        terms += _Column(name, types[name]).terms(given[name])
    return " AND ".join(terms) or None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise UsageError(f"The filter has a name twice; give each once, as in {_EXAMPLE}.")
    return record


class _Column:
    def __init__(self, name: str, kind: str) -> None:
        self._name, self._is_list = name, kind.startswith("list<")
        self._kind = kind.removeprefix("list<").removesuffix(">")
        self._sql = 'image."' + name.replace('"', '""') + '"'

    def terms(self, condition: Any) -> list[str]:
        if not isinstance(condition, dict):
            return [self._one_of(condition)]
        return [self._term(operator, condition[operator]) for operator in sorted(condition)]

    def _term(self, operator: str, value: Any) -> str:
        if operator == "not":
            return f"NOT coalesce({self._one_of(value)}, false)"
        known = [] if self._is_list or self._kind == "bool" else list(_BOUNDS)
        if operator not in known:
            raise UsageError(
                f"{self._name} has no operator {operator[:40]!r}; use {', '.join([*known, 'not'])}."
            )
        return f"{self._sql} {_BOUNDS[operator]} {self._literal(value, bound=True)}"

    def _one_of(self, given: Any) -> str:
        values = given if isinstance(given, list) else [given]
        if len(values) > MAX_VALUES:
            raise UsageError(f"Give at most {MAX_VALUES:,} values for {self._name}.")
        terms = [f"{self._sql} IS NULL"] if None in values else []
        if literals := ", ".join(self._literal(value) for value in values if value is not None):
            # The cast says that text is to be compared as text, even if it looks like a date.
            plain = f"{self._sql}::TEXT" if self._kind == "string" else self._sql
            listed = f"list_has_any({self._sql}, [{literals}])"
            terms.append(listed if self._is_list else f"{plain} IN ({literals})")
        return f"({' OR '.join(terms) or 'false'})"

    def _literal(self, value: Any, bound: bool = False) -> str:
        """A bound on text may be a number, as a catalogue's text often spells numbers."""
        is_numeric = self._kind.endswith(("int64", "double"))
        takes_numbers = is_numeric or (bound and self._kind == "string")
        if self._kind == "bool":
            if isinstance(value, bool):
                return str(value)
        elif isinstance(value, str) and not is_numeric and not _NOT_TEXT.search(value):
            return "'" + value.replace("'", "''") + "'"
        elif takes_numbers and type(value) is int and abs(value) < 2**64:
            return str(value)
        elif takes_numbers and type(value) is float and abs(value) < float("inf"):
            return f"{value:.16e}"  # without an exponent, SQL would read a decimal
        holds = {"bool": "true or false", "string": "text"}.get(self._kind, "dates as text")
        raise UsageError(
            f"Cannot compare {self._name} with {json.dumps(value)[:40]}; "
            f"it takes {'numbers' if is_numeric else holds}."
        )
