"""A `where` filter: one SQL condition, which DuckDB parses, this module checks and DuckDB runs."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from cbir_dist.arrays import Array, Mask
from cbir_dist.attributes.quality import MEASURES
from cbir_dist.errors import UsageError
from cbir_dist.sources.metadata import RESERVED
from cbir_dist.store import View
from cbir_dist.store.records import QUALITY
from cbir_dist.store.user_columns import to_user_columns
from cbir_dist.store.view import IMAGES

#: A node of the syntax tree, as DuckDB's `json_serialize_sql` gives it.
Node: TypeAlias = dict[str, Any]

#: The name of the table, as in `image.size`.
_TABLE = "image"
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\$\$.*?\$\$""", re.DOTALL)
#: The ways to use a column without its name: the whole row, a pattern, or a position.
_UNNAMED = re.compile(rf"\b{_TABLE}\b|columns|\*|#")
_ORDERED = re.compile("LESS|GREATER|BETWEEN")


class _TextOperand(NamedTuple):
    """A catalogue's text in a comparison that may be meant as one of numbers or dates."""

    sql: str
    quoted: list[str]
    ordered: bool


def filter_text(where: object) -> str:
    """The filter, if it is valid text."""
    try:
        text = where.decode() if isinstance(where, bytes) else where
        if isinstance(text, str):
            return text.encode().decode()
    except UnicodeError:
        raise UsageError(
            f"The filter {where!a} is not UTF-8 text; write any other byte of a path as \\xNN."
        ) from None
    raise UsageError(
        f"A filter is a SQL condition in a string, not a {type(where).__name__}; "
        "write it like where=\"colour = 'red' AND width > 800\"."
    )


def filter_for(view: View, where: object, types: tuple[tuple[str, str], ...]) -> "Filter":
    """The filter, if this snapshot has the columns that it uses."""
    condition = parse_filter(filter_text(where), types)
    if condition.measures and QUALITY not in view.snapshot.attributes:
        fix = "add them with `cbir update INDEX --quality`"
        raise UsageError(
            f"The filter uses {next(iter(condition.measures))}, and the index has no quality "
            f"measures; {fix if view.snapshot.attributes else 'ready-made vectors have no pixels'}."
        )
    return condition


def _measure_names(types: dict[str, str]) -> list[str]:
    """A metadata column keeps its name, and a measure of that name gets the prefix `measured_`."""
    taken, names = set(map(str.lower, types)), []
    for name in MEASURES:
        while name in taken:
            name = f"measured_{name}"
        names.append(name)
    return names


@lru_cache(128)
def parse_filter(where: str, types: tuple[tuple[str, str], ...]) -> "Filter":
    return Filter(where, dict(types))


class Filter:
    """A checked condition on images whose metadata has the given types."""

    def __init__(self, where: str, types: dict[str, str]) -> None:
        self.text, self._types = where, types
        text = where.casefold().replace('""', '"')
        #: The metadata that it may use. Parsing that takes as long as all else.
        self.types_used = {
            n: t for n, t in types.items() if n.casefold() in text or _UNNAMED.search(text)
        }
        #: By the name of the column that stands for each in `_condition`.
        self._operands: dict[str, _TextOperand] = {}
        with self._cursor() as cursor:
            tree = self._parse(cursor)
            for names in _columns_in(tree):
                self._check_name(names)
            used = {names[-1].lower() for names in _columns_in(tree)}
            #: The position in `MEASURES` of each quality measure that it uses, by its name here.
            self.measures = {n: i for i, n in enumerate(_measure_names(types)) if n in used}
            no_rows = self.with_measures(IMAGES.empty_table(), np.empty((0, len(MEASURES))))
            empty = _relation(cursor, to_user_columns(no_rows, types))
            for node in list(_nodes(tree, stop_at=("LAMBDA", "SUBQUERY"))):
                self._check_comparison(cursor, empty, node)
            self._condition = _sql(cursor, tree) if self._operands else where
            empty = self._with_operands(cursor, to_user_columns(no_rows, types))
            for term in (_sql(cursor, term) for term in _terms(tree)):
                if _type(empty, term) != "BOOLEAN":
                    raise UsageError(
                        f"In the filter {where!r}, {term} is not a condition on a row, "
                        "such as width > 800."
                    )
        self.passes(no_rows)

    def with_measures(self, rows: pa.Table, quality: Array) -> pa.Table:
        """The rows, with the measures that the filter uses. One that is not known is null."""
        for name, position in self.measures.items():
            values = pa.array(quality[:, position].astype(np.float32), from_pandas=True)
            rows = rows.append_column(name, values)
        return rows

    def passes(self, rows: pa.Table, metadata: pa.Table | None = None) -> Mask:
        """Which of some rows, in the schema `IMAGES` and `with_measures`, meet the condition.

        Their JSON is parsed only if their `metadata` columns are not given.
        """
        import duckdb

        if "sha256" not in self.text.lower():  # turning the hashes into text is the slow part
            rows = rows.drop_columns("sha256")
        table = to_user_columns(rows, self.types_used if metadata is None else {})
        if metadata is not None:
            table = pa.table(
                table.columns + metadata.columns, table.schema.names + metadata.schema.names
            )
        with self._cursor() as cursor:
            relation = self._with_operands(cursor, table)
            passing = pa.table(relation.filter(duckdb.SQLExpression(self._condition)).select("id"))
        return np.isin(table["id"].to_numpy(), passing["id"].to_numpy())

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        import duckdb

        try:
            with _database().cursor() as cursor:
                yield cursor
        except duckdb.Error as error:
            raise self._error(str(error).splitlines()[0].rstrip(".!")) from error

    def _error(self, cause: str) -> UsageError:
        columns = [*IMAGES.names[:-1], *self._types, *_measure_names(self._types)]
        return UsageError(
            f"Cannot apply the filter {self.text!r}: {cause}. It is one SQL condition on the "
            f"columns {', '.join(columns)}; put text in single quotes, "
            "and write numbers with no unit or thousands separator (size is in bytes)."
        )

    def _parse(self, cursor: Any) -> Node:
        if mark := re.search(r"--|/\*|;|\x00", _QUOTED.sub(" ", self.text)):
            raise self._error(f"SQL would ignore what follows {mark[0]!r}")
        # Parse in brackets, to refuse a clause such as LIMIT 5, and bare, to refuse `a) OR (b`.
        for condition in (f"({self.text})", self.text):
            parsed = _syntax_tree(cursor, f"SELECT 1 WHERE {condition}")
            if parsed["error"]:
                raise self._error(parsed["error_message"].splitlines()[0])
        tree: Node = parsed["statements"][0]["node"]["where_clause"]
        return tree

    def _check_name(self, names: list[str]) -> None:
        name = names[-1].lower()
        if len(same := [column for column in self._types if column.lower() == name]) > 1:
            raise UsageError(
                f"SQL cannot tell the columns {' and '.join(same)} apart; "
                "rename one in its catalogue, and update the index."
            )
        if len(names) > 1 or name not in RESERVED:
            return
        if renamed := [c for c in self._types if re.fullmatch(f"(meta_)+{name}", c.lower())]:
            own = f", or {_TABLE}.{name} for the index's own" if name in IMAGES.names else ""
            raise UsageError(
                f"In the filter {self.text!r}, {names[0]} is ambiguous; "
                f"write {' or '.join(renamed)} for the catalogue's column{own}."
            )

    def _check_comparison(self, cursor: Any, empty: Any, node: Node) -> None:
        """Check its quoted values, and put a column of our own in place of a catalogue's text."""
        from cbir_dist.search.comparisons import check_quoted, is_textual

        operands = _operands(node)
        quoted = [text for text in map(_quoted_text, operands) if text is not None]
        others = [operand for operand in operands if _quoted_text(operand) is None]
        texts = [_sql(cursor, operand) for operand in others]
        kinds = [_type(empty, sql) for sql in texts]
        ordered = bool(_ORDERED.search(node["type"]))
        only_text = set(kinds) <= {"VARCHAR", "BOOLEAN", '"NULL"'}
        textual = only_text and is_textual(quoted, ordered) and not (ordered and len(others) > 1)
        metadata = set(map(str.lower, self._types))
        for operand, sql, kind in zip(others, texts, kinds, strict=True):
            check_quoted(sql, kind, quoted)
            named = {names[-1].lower() for names in _columns_in(operand)}
            if (
                kind == "VARCHAR"
                and named & metadata
                and operand["class"] != "CAST"
                and not textual
            ):
                name = f"operand {len(self._operands)}"
                self._operands[name] = _TextOperand(sql, quoted, ordered)
                operand.clear()
                operand.update(_select(cursor, f'"{name}"')[1][0])

    def _with_operands(self, cursor: Any, table: pa.Table) -> Any:
        """The table as a relation, with a column for each of `_operands`."""
        from cbir_dist.search.comparisons import check_quoted, comparable

        for name, (sql, quoted, ordered) in self._operands.items():
            texts = pa.table(_relation(cursor, table).select(sql))[0].cast(pa.string())
            values = comparable(sql, texts, table["path"], quoted, ordered)
            if pa.types.is_timestamp(values.type):
                check_quoted(sql, "TIMESTAMP" + " WITH TIME ZONE" * bool(values.type.tz), quoted)
            table = table.append_column(name, values)
        return _relation(cursor, table)


def _nodes(tree: Any, stop_at: Sequence[str] = ()) -> Iterator[Node]:
    """Every expression in a tree, the inner ones first, less those of the classes `stop_at`."""
    if isinstance(tree, list):
        for item in tree:
            yield from _nodes(item, stop_at)
    elif isinstance(tree, dict) and tree.get("class") not in stop_at:
        yield from _nodes(list(tree.values()), stop_at)
        if "class" in tree:
            yield tree


def _columns_in(tree: Node) -> list[list[str]]:
    return [node["column_names"] for node in _nodes(tree) if node["class"] == "COLUMN_REF"]


def _terms(node: Node) -> list[Node]:
    """What AND, OR and NOT join. SQL would take the 4 of `stars = 3 OR 4` as true."""
    if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
        return [term for child in node["children"] for term in _terms(child)]
    return [node]


def _operands(node: Node) -> list[Node]:
    """What a comparison compares; nothing for any other expression."""
    if node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
        return list(node["children"])
    if node["class"] in ("COMPARISON", "BETWEEN"):
        return [node[key] for key in ("left", "right", "input", "lower", "upper") if key in node]
    return []


def _quoted_text(node: Node) -> str | None:
    if node["class"] != "CONSTANT":
        return None
    if literal := node.get("literal"):  # from DuckDB 2
        return literal.get("text", "") if literal["kind"] == "STRING" else None
    return node["value"].get("value") if node["value"]["type"]["id"] == "VARCHAR" else None


def _syntax_tree(cursor: Any, sql: str) -> Any:
    return json.loads(cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])


def _select(cursor: Any, expression: str) -> tuple[Any, list[Node]]:
    """The tree of `SELECT expression`, and the list in it that holds the expression."""
    tree = _syntax_tree(cursor, f"SELECT {expression}")
    return tree, tree["statements"][0]["node"]["select_list"]


def _sql(cursor: Any, node: Node) -> str:
    tree, expressions = _select(cursor, "1")
    expressions[0] = node
    sql: str = cursor.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0]
    return sql.removeprefix("SELECT ")


def _type(relation: Any, expression: str) -> str:
    return ", ".join(map(str, relation.select(expression).types))


def _relation(cursor: Any, table: pa.Table) -> Any:
    return cursor.from_arrow(table).set_alias(_TABLE)


@cache
def _database() -> Any:
    """A filter sees its rows and nothing else: no files, no extensions, no Python variables."""
    import duckdb

    settings: dict[str, Any] = {
        "enable_external_access": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "threads": 1,
    }
    database = duckdb.connect(config=settings)
    # The defaults are the machine's, which may differ from worker to worker.
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    database.execute("SET GLOBAL default_collation = 'nfc'")  # é is é, as one code point or two
    database.execute("SET lock_configuration = true").fetchall()
    return database
