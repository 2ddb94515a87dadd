"""After any sequence of edits and operations, an update equals a fresh build."""

import itertools
from collections import Counter
from functools import partial
from hashlib import sha256

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import cbir_dist
from cbir_dist.errors import SnapshotExpiredError
from tests.indexing.support import files_in, overwrite_unnoticed, ranking, rows_in
from tests.support import encoded, picture

SIZE = 4096
#: Few names and contents, so that they collide. All but the last content have the same size.
NAMES = st.sampled_from([f"{folder}{n}.jpg" for folder in ("", "a/", "a/b/", "c/") for n in "xyz"])
BAD = b"not an image".ljust(SIZE)
IMAGES = [encoded(picture(seed)).ljust(SIZE, b"\0") for seed in range(7)] + [encoded(picture(7))]
CONTENTS = st.integers(0, len(IMAGES)).map([BAD, *IMAGES[::-1]].__getitem__)
POSITIONS = st.integers(0, 11)


def expected_counts(before, after):
    came = Counter(after[path] for path in after.keys() - before.keys())
    went = Counter(before[path] for path in before.keys() - after.keys())
    same = [before[path] == after[path] for path in before.keys() & after.keys()]
    return {
        "added": (came - went).total(),
        "changed": same.count(False),
        "moved": (came & went).total(),
        "removed": (went - came).total(),
        "unchanged": same.count(True),
        "failed": 0,
        "total": len(after),
    }


class Collection(RuleBasedStateMachine):
    def __init__(self, folder, build, done):
        super().__init__()
        self.photos, self.index, self.folder = folder / "photos", folder / "index", folder
        self.build, self.done, self.oldest = build, done, 1
        self.write("kept.jpg", IMAGES[0])  # an index cannot be empty
        for name, data in zip(("x.jpg", "a/x.jpg", "a/b/y.jpg", "c/z.jpg"), IMAGES, strict=False):
            self.write(name, data)
        #: The answers of each snapshot, by number.
        self.answers = [None]

    @initialize(descriptor=st.sampled_from(["cdh", "sketch"]))
    def create(self, descriptor):
        self.build = partial(self.build, descriptor=descriptor)
        self.note(self.build(self.photos, self.index, partition_size=2).snapshot)
        self.done[descriptor] += 1

    def write(self, name, data):
        (self.photos / name).parent.mkdir(parents=True, exist_ok=True)
        (self.photos / name).write_bytes(data)

    def files(self):
        return sorted(self.photos.rglob("[xyz].jpg"))

    def file(self, position):
        return self.files()[position % len(self.files())]

    def note(self, snapshot):
        if snapshot == len(self.answers):
            self.answers.append(ranking(self.index))
        assert ranking(self.index) == self.answers[snapshot] == self.answers[-1]

    @rule(name=NAMES, data=CONTENTS)
    def add_or_change(self, name, data):
        self.write(name, data)

    @precondition(files)
    @rule(position=POSITIONS, data=CONTENTS)
    def change_keeping_mtime(self, position, data):
        overwrite_unnoticed(self.file(position), data)

    @precondition(files)
    @rule(position=POSITIONS, name=NAMES)
    def move(self, position, name):
        (self.photos / name).parent.mkdir(parents=True, exist_ok=True)
        self.file(position).replace(self.photos / name)

    @precondition(files)
    @rule(position=POSITIONS)
    def delete(self, position):
        self.file(position).unlink()

    @rule(refit=st.sampled_from(["auto", "never"]), size=st.sampled_from([1, 3, None]))
    def update(self, refit, size):
        before, files = dict(rows_in(self.index)), files_in(self.photos)
        after = {path: digest for path, digest in files if digest != sha256(BAD).hexdigest()}
        report = self.build(
            self.photos, self.index, refit=refit, partition_size=size, allow_removal=True
        )
        expected = expected_counts(before, after) | {"skipped": len(files) - len(after)}
        assert {name: getattr(report, name) for name in expected} == expected
        assert rows_in(self.index) == sorted(after.items())
        self.note(report.snapshot)
        self.done.update(expected)

    @rule(back=POSITIONS)
    def rollback(self, back):
        number = max(len(self.answers) - 1 - back % 4, 1)
        if number < self.oldest:
            with pytest.raises(SnapshotExpiredError):
                cbir_dist.rollback(self.index, number)
            return
        self.answers.append(self.answers[number])
        self.note(cbir_dist.rollback(self.index, number))
        self.done["rollbacks"] += 1

    @rule()
    def vacuum(self):
        report = cbir_dist.vacuum(self.index, keep_days=0)
        if report.files:
            self.answers.append(self.answers[-1])
            self.done["vacuums"] += 1
        self.oldest = report.oldest
        self.note(len(self.answers) - 1)

    def teardown(self):
        if not self.index.exists():
            return
        self.update("never", None)
        for number in range(self.oldest, len(self.answers)):
            assert ranking(self.index, snapshot=number) == self.answers[number]
        assert self.build(self.photos, self.index, refit="now").read == 0
        self.build(self.photos, self.folder / "fresh")
        assert ranking(self.index) == ranking(self.folder / "fresh")
        opened = [cbir_dist.open_index(self.folder / name) for name in ("index", "fresh")]
        assert opened[0].skipped() == opened[1].skipped()
        assert cbir_dist.verify(self.index) == []


def test_any_sequence(tmp_path, build, sketch):
    folders, done = (tmp_path / str(number) for number in itertools.count()), Counter()
    run_state_machine_as_test(
        lambda: Collection(next(folders), build, done),
        settings=settings(max_examples=15, stateful_step_count=25),
    )
    kinds = {"added", "changed", "moved", "removed", "skipped", "rollbacks", "vacuums"}
    assert kinds | {"cdh", sketch} <= (+done).keys()
