"""The locations that the last run could not list or read, and when each URL is next tried."""

import os
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from cbir_dist.locations import WEB_PROTOCOLS, protocol_of
from cbir_dist.store.records import Stored
from cbir_dist.store.store import Store

FAILURES = pa.schema(
    [
        ("path", pa.binary()),
        ("reason", pa.string()),
        ("tries", pa.int32()),  # in a row, for a web URL; else 0
        ("rest", pa.int32()),  # runs that are to pass before it is tried again
    ]
)
_MOST_DOUBLINGS = 6


def read_failures(store: Store, file: Stored | None) -> pa.Table:
    return store.read_table(file) if file else FAILURES.empty_table()


def resting_urls(store: Store, file: Stored | None) -> dict[bytes, str]:
    table = read_failures(store, file)
    table = table.filter(pc.greater(table["rest"], 0))
    return dict(zip(table["path"].to_pylist(), table["reason"].to_pylist(), strict=True))


def write_failures(store: Store, last: Stored | None, failures: Mapping[str, str]) -> Stored | None:
    """After its nth failure in a row, a URL is left alone for 2^(n-1) - 1 runs, and at most 63."""
    if not failures:
        return None
    table = read_failures(store, last)
    counts = zip(table["tries"].to_pylist(), table["rest"].to_pylist(), strict=True)
    before = dict(zip(table["path"].to_pylist(), counts, strict=True))
    rows = []
    for location, reason in sorted(failures.items()):
        tries, rest = before.get(path := os.fsencode(location), (0, 0))
        if rest:
            rest -= 1
        elif protocol_of(location) in WEB_PROTOCOLS:
            tries, rest = tries + 1, 2 ** min(tries, _MOST_DOUBLINGS) - 1
        rows.append((path, reason.encode(errors="replace").decode(), tries, rest))
    return store.write_table_if_changed(
        last, pa.table(list(map(list, zip(*rows, strict=True))), FAILURES)
    )
