"""Every operation, interrupted at each of its storage writes in turn.

Each operation meets one fault at every write, and the other faults at the writes that decide what
a reader or a second try sees. The exhaustive variants have every fault at every write.
"""

import errno
import math
import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import pytest

import cbir_dist
from cbir_dist.errors import CommitUnknownError, NotAnIndexError, StorageError
from cbir_dist.indexing.lists import upkeep
from cbir_dist.storage.disk import Disk
from cbir_dist.store import Store, history
from tests.indexing.support import everything, files_in, mounted, rows_in
from tests.store.frozen import unpack_frozen
from tests.support import write_collection, write_image

#: Each fault hits one write. Later writes fail too, as after a crash, unless only a reply was lost.
FAULTS = ("torn", "refused", "full", "reply lost", "reply lost, then out of reach")
ON_S3 = ("torn", "reply lost", "reply lost, then out of reach")


@dataclass
class Interruption:
    fault: str
    at: int
    names: list[str] = field(default_factory=list)
    manifests: int = 0

    @property
    def writes(self):
        return len(self.names)

    @property
    def happened(self):
        return self.writes > self.at

    def next_write(self, name):
        """None while all is well, then the fault, then what follows it."""
        self.names.append(name := str(name))
        if not self.happened or (self.fault == "reply lost" and self.writes > self.at + 1):
            self.manifests += name.endswith("manifest.json")
            return None
        return self.fault if self.writes == self.at + 1 or self.fault == "full" else "refused"

    @property
    def out_of_reach(self):
        return self.happened and self.fault.endswith("out of reach")


class OnDisk:
    def __init__(self, folder):
        self.index, self.options, self._saved = folder / "index", {}, folder / "saved"
        self.index.mkdir()

    def save(self):
        shutil.copytree(self.index, self._saved)

    def restore(self):
        shutil.rmtree(self.index)
        shutil.copytree(self._saved, self.index)

    @contextmanager
    def interrupted(self, interruption):
        def no_space(_):
            raise OSError(errno.ENOSPC, "No space left on device")

        def write(backend, name, data, *draft):
            fault = interruption.next_write(name)
            if fault == "torn":
                real_write(backend, *(draft or [name]), data[: len(data) // 2])
            elif fault == "full":
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr(os, "fsync", no_space)
                    real_write(backend, name, data, *draft)
            else:
                return whole_or_not_at_all(real_write, fault, backend, name, data, *draft)
            raise OSError(errno.EIO, fault)

        def whole_or_not_at_all(operation, fault, *arguments):
            if fault is None or fault.startswith("reply lost"):
                operation(*arguments)
            if fault:
                raise OSError(errno.EIO, fault)

        def atomic(operation):
            return lambda *a: whole_or_not_at_all(operation, interruption.next_write(a[1]), *a)

        def read(backend, *arguments):
            if interruption.out_of_reach:
                raise OSError(errno.EIO, "out of reach")
            return real_read(backend, *arguments)

        real_write, real_read = Disk.write, Disk.read_range
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Disk, "write", write)
            patch.setattr(Disk, "read_range", read)
            patch.setattr(Disk, "delete", atomic(Disk.delete))
            patch.setattr(os, "link", atomic(os.link))
            yield


class OnS3:
    """S3 stores an object whole or not at all, so a torn write or a full bucket stores nothing."""

    def __init__(self, bucket, proxy):
        self._bucket, self._proxy, self.index = bucket, proxy, f"{bucket.url}/index"
        self.options = {"storage_options": bucket.through(proxy).options}

    def save(self):
        self._saved = {key: self._bucket.get(key) for key in self._bucket.keys("index")}

    def restore(self):
        keys = set(self._bucket.keys("index"))
        if extra := [{"Key": key} for key in keys - self._saved.keys()]:
            self._bucket.client.delete_objects(Bucket=self._bucket.name, Delete={"Objects": extra})
        for key, data in self._saved.items():
            if key not in keys or "/snapshots/" in key:  # a vacuum empties those
                self._bucket.put(key, data)

    @contextmanager
    def interrupted(self, interruption):
        def rule(method, path):
            if method in ("GET", "HEAD"):
                return 403 if interruption.out_of_reach else None
            fault = interruption.next_write(path)
            return fault and {"refused": 403, "torn": "reset"}.get(fault, "drop")

        self._proxy.rule = rule
        try:
            yield
        finally:
            self._proxy.rule = None


@pytest.fixture
def storage(request, tmp_path):
    if request.param == "disk":
        return OnDisk(tmp_path)
    request.getfixturevalue("monkeypatch").setenv("CBIR_STORAGE_TIMEOUT", "3")  # a short backoff
    return OnS3(request.getfixturevalue("bucket"), request.getfixturevalue("proxy"))


def every_write(names):
    return range(len(names))


def key_writes(names):
    """The first, the first and the last that finish a segment or commit, and the last."""
    chosen = {0, len(names) - 1}
    for part in ("manifest.json", "snapshots/"):
        places = [at for at, name in enumerate(names) if part in name]
        chosen.update(places[:1], places[-1:])
    return sorted(chosen)


def list_writes(names):
    """The shuffle's file and its deletion, the lists and their directory, and the commit."""
    first = next(at for at, name in enumerate(names) if "/lists/" in name)
    return [*range(first - 1, first + 3), len(names) - 1]


def cases(on_disk, on_s3):
    first, *others = [("disk", fault) for fault in on_disk] + [("s3", fault) for fault in on_s3]
    rows = [(*first, every_write), *((*pair, key_writes) for pair in others)]
    rows += [pytest.param(*pair, every_write, marks=pytest.mark.exhaustive) for pair in others]
    return pytest.mark.parametrize(("storage", "fault", "choose"), rows, indirect=["storage"])


def state(storage):
    """The latest snapshot's number and answers, once all its files have passed their checksums."""
    try:
        index = cbir_dist.open_index(storage.index, workers=1, **storage.options)
    except NotAnIndexError:
        return 0, []
    assert cbir_dist.verify(storage.index, **storage.options) == []
    names = [descriptor["descriptor"] for descriptor in index.info()["descriptors"]]
    hits = [hit for name in names for hit in everything(index, using=name)]
    if index.info()["approximate"]:
        assert index.info()["approximate"]["unlisted"] == 0
        hits += index.query(hits[0], k=len(index), recall=0.9)
    return index.snapshot, [(hit.path, hit.sha256, hit.distance) for hit in hits]


def interrupt(client, storage, fault, choose, operation, check=lambda interruption, result: None):
    """The index is as before or as after, the caller is told which, and a second try finishes."""
    storage.save()
    before = state(storage)
    with storage.interrupted(undisturbed := Interruption(fault, math.inf)):
        operation()
    after = state(storage)
    assert after[0] == before[0] + 1
    for at in choose(undisturbed.names):
        storage.restore()
        interruption, allowed = Interruption(fault, at), [after]
        with storage.interrupted(interruption):
            try:
                operation()
            except StorageError as error:
                # A vacuum goes on to delete after its commit.
                unknown = isinstance(error, CommitUnknownError) or "Cannot delete" in str(error)
                allowed = [before, after] if unknown else [before]
            client.submit(int, pure=False).result()  # after any task that is still running
        found = state(storage)
        assert interruption.happened and found in allowed, f"write {at}"
        if found == before:
            check(interruption, operation())
            assert state(storage) == after, f"write {at}"
    return undisturbed.writes, after[1]


@cases(["reply lost, then out of reach", "torn"], ["refused"])
def test_a_first_build(client, storage, fault, choose, tmp_path, build):
    def keeps_finished_partitions(interruption, report):
        finished = 2 * min(interruption.manifests, 2)
        assert report.adopted >= finished and report.read == 4 - report.adopted

    photos = write_collection(tmp_path / "photos", 4)
    run = partial(build, photos, storage.index, partition_size=2, **storage.options)
    writes, hits = interrupt(client, storage, fault, choose, run, keeps_finished_partitions)
    assert writes > 20 and sorted(hit[:2] for hit in hits) == files_in(photos)


@cases(FAULTS, ON_S3)
def test_an_update_with_a_compaction_and_a_refit(
    client, storage, fault, choose, tmp_path, build, update
):
    def counts_everything(interruption, report):
        assert (report.added, report.changed, report.moved, report.removed) == (1, 1, 1, 1)
        assert report.read == (0 if interruption.manifests else 3 - report.adopted)

    photos = write_collection(tmp_path / "photos", 6)
    build(photos, storage.index, **storage.options)
    write_image(photos / "new.jpg", 100)
    write_image(photos / "red/000.jpg", 101)
    (photos / "green/001.jpg").rename(photos / "moved.jpg")
    (photos / "blue/002.jpg").unlink()
    run = partial(update, storage.index, **storage.options)
    writes, hits = interrupt(client, storage, fault, choose, run, counts_everything)
    assert writes > 20 and sorted(hit[:2] for hit in hits) == files_in(photos)


@cases(FAULTS, ["refused", "reply lost, then out of reach"])
@pytest.mark.parametrize("operation", ["vacuum", "rollback"])
def test_maintenance(client, storage, fault, choose, operation, tmp_path, build, update):
    index, options = storage.index, storage.options
    build(write_collection(tmp_path / "photos", 4), index, **options)
    update(index, params={"keep": 10}, **options)
    run = {
        "vacuum": partial(cbir_dist.vacuum, index, keep_days=0, **options),
        "rollback": partial(cbir_dist.rollback, index, 1, **options),
    }
    writes, hits = interrupt(client, storage, fault, choose, run[operation])
    assert writes >= 3 and len(hits) == 4


@cases(["torn"], [])
@pytest.mark.parametrize("operation", ["add", "drop", "purge", "upgrade"])
def test_columns(client, storage, fault, choose, operation, tmp_path, build, update, sketch):
    index, photos = storage.index, write_collection(tmp_path / "photos", 8)
    if operation == "upgrade":
        unpack_frozen("cdh", index)
    else:
        build(photos, index, add_descriptor=[sketch] * (operation != "add"))
        (photos / "red/000.jpg").unlink()
        update(index, refit="never")
    run = {
        "add": partial(update, index, add_descriptor=sketch, refit="never"),
        "drop": partial(update, index, drop_descriptor=sketch, refit="never"),
        "purge": partial(cbir_dist.vacuum, index, purge=True),
        "upgrade": partial(update, index, refit="never"),
    }
    writes, hits = interrupt(client, storage, fault, choose, run[operation])
    assert writes >= 3 and len(hits) == {"drop": 7, "upgrade": 11}.get(operation, 14)


@pytest.mark.parametrize(
    ("storage", "fault", "choose"),
    [
        ("disk", "torn", list_writes),
        *(pytest.param("disk", f, every_write, marks=pytest.mark.exhaustive) for f in FAULTS),
        *(pytest.param("s3", f, every_write, marks=pytest.mark.exhaustive) for f in ON_S3),
    ],
    indirect=["storage"],
)
def test_inverted_lists(client, storage, fault, choose, tmp_path, build, update, monkeypatch):
    monkeypatch.setattr(upkeep, "LEAST_ROWS", 2)
    index, options = storage.index, storage.options
    build(write_collection(tmp_path / "photos", 6), index, descriptor="fusion", **options)
    run = partial(update, index, approximate=True, **options)
    writes, hits = interrupt(client, storage, fault, choose, run)
    assert writes >= 6 and len(hits) == 12


def test_a_disk_that_really_fills_up(photos, tmp_path, build, update):
    with mounted(tmp_path / "small", "-t", "tmpfs", "-o", "size=8m", "none") as disk:
        index, ballast = disk / "index", disk / "ballast"
        build(photos, index)
        before = rows_in(index)
        write_collection(photos / "new", 12, first_seed=100)
        ballast.write_bytes(bytes(shutil.disk_usage(disk).free))
        refusals = []
        while history.latest_number(Store.at(index)) == 1:
            assert (rows_in(index), cbir_dist.verify(index)) == (before, [])
            try:
                report = update(index, partition_size=4)
            except StorageError as error:
                refusals.append(str(error))
                os.truncate(ballast, max(ballast.stat().st_size - 16_384 * 2 ** len(refusals), 0))
        assert len(refusals) > 1 and all("No space left" in refusal for refusal in refusals)
        assert (report.added, rows_in(index)) == (12, files_in(photos))
        # How many partitions fitted before the last try depends on the sizes of their files.
        assert report.adopted > 0 and report.adopted + report.read == 12
