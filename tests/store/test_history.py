"""Commits, and the records that they hold."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from msgspec.structs import replace

from cbir_dist.errors import (
    CommitUnknownError,
    DamagedIndexError,
    NotAnIndexError,
    StorageError,
    UsageError,
)
from cbir_dist.store import Source, Store, history
from cbir_dist.store.backends import Backend
from cbir_dist.store.records import Snapshot, decode, encode


def test_each_number_has_one_winner(store, state):
    def commit(parent):
        with suppress(history.LostRaceError):
            return history.commit(store, parent, state, "update")

    with ThreadPoolExecutor(6) as pool:
        for parent in range(10):
            (winner,) = filter(None, pool.map(commit, [parent] * 6))
            assert history.head(store) == winner and winner.number == parent + 1


def test_a_commit_whose_reply_is_lost_happens_once(bucket, proxy, state):
    store = Store.at(f"{bucket.url}/index", bucket.through(proxy).options)
    faults = ["drop"]
    proxy.rule = lambda _, path: faults.pop() if "snapshots/0" in path and faults else None
    committed = history.commit(store, 0, state, "update")
    assert (history.head(store), committed.number, faults) == (committed, 1, [])


def test_a_commit_that_cannot_be_read_back_has_an_unknown_outcome(bucket, proxy, state):
    store = Store.at(f"{bucket.url}/index", bucket.through(proxy).options)
    faults = ["drop"]
    proxy.rule = lambda _, path: (
        None if "snapshots/" not in path else faults.pop() if faults else 403
    )
    with pytest.raises(CommitUnknownError, match="snapshot 1"):
        history.commit(store, 0, state, "update")
    assert bucket.keys("index/snapshots") == ["index/snapshots/0000000001.json"]


def test_a_writer_that_always_loses_gives_up(store, monkeypatch):
    def lose(_):
        raise history.LostRaceError

    monkeypatch.setattr(history.random, "uniform", lambda *_: 0)
    with pytest.raises(StorageError, match="fewer writers"):
        history.until_committed(store, lose)


def test_an_index_is_initialised_once(store):
    store.check_unused()
    assert store.identity() is None
    assert store.initialise() == store.initialise() == store.identity()
    store.check_unused()
    with pytest.raises(NotAnIndexError, match="No run has finished"):
        history.head(store)


def test_storage_that_ignores_create_if_absent_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", os.replace)
    with pytest.raises(StorageError, match="ignores create-if-absent"):
        Store.at(tmp_path).initialise()


def test_a_disk_with_no_hard_links_is_refused(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StorageError, match="hard links"):
        Store.at(tmp_path).initialise()


def test_a_file_is_written_once(tmp_path):
    backend = Backend(str(tmp_path))
    backend.write("a/b", b"first")
    with pytest.raises(FileExistsError):
        backend.write("a/b", b"second")
    assert (backend.create("a/b", b"third"), backend.read("a/b")) == (False, b"first")


def test_locations_that_cannot_be_an_index(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotAnIndexError, match="is a file"):
        history.head(Store.at(tmp_path / "file"))
    with pytest.raises(UsageError) as raised:
        Store.at("s3://key:hunter2@bucket/index")
    assert "hunter2" not in str(raised.value) + repr(Store.at(tmp_path, {"secret": "hunter2"}))


def test_names_that_are_not_utf8_survive(state):
    odd = os.fsdecode(b"caf\xe9\n")
    state = replace(state, sources=(Source("id", "folder", f"/{odd}", (odd,), (b"\xff",)),))
    assert decode(encode(state), Snapshot) == state


def test_no_cut_or_flipped_bit_gives_another_record(state):
    data = encode(state)
    for position in range(len(data)):
        with pytest.raises(ValueError):
            decode(data[:position], Snapshot)
        for bit in range(8):
            flipped = bytearray(data)
            flipped[position] ^= 1 << bit
            with suppress(ValueError, NotAnIndexError):
                assert decode(bytes(flipped), Snapshot) == state


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"null", b'{"format": "1"}', b"\xff", b"[" * 100_000], ids=len
)
def test_a_damaged_snapshot_is_named(store, state, data):
    history.commit(store, 0, state, "update")
    store.write(history.snapshot_name(2), data)
    with pytest.raises(DamagedIndexError, match=r"0000000002\.json fails its checksum"):
        history.head(store)
    assert history.salvaged_head(store).number == 2


def test_a_snapshot_under_another_number_is_damage(tmp_path, state):
    store = Store.at(tmp_path)
    store.write(history.snapshot_name(2), encode(history.commit(store, 0, state, "update")))
    with pytest.raises(DamagedIndexError):
        history.head(store)


def test_a_newer_format_is_neither_read_nor_repaired(tmp_path, state):
    store = Store.at(tmp_path)
    history.commit(store, 0, state, "update")
    store.write(history.snapshot_name(2), json.dumps({"format": 3, "other": []}).encode())
    for read in (history.head, history.salvaged_head):
        with pytest.raises(NotAnIndexError, match=r"format 3 .* upgrade"):
            read(store)
