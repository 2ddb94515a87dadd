"""After any sequence of edits and operations, an update equals a fresh build.

The steps are drawn evenly from a seed. In as few runs as there is time for, Hypothesis's state
machines leave whole kinds of step out.
"""

import random
from collections import Counter
from functools import partial
from hashlib import sha256

import pytest

import cbir_dist
from cbir_dist.errors import SnapshotExpiredError
from tests.indexing.support import about, files_in, overwrite_unnoticed, ranking, rows_in
from tests.support import encoded, picture

SIZE = 4096
#: Few names and contents, so that they collide. All but the last content have the same size.
NAMES = [f"{folder}{n}.jpg" for folder in ("", "a/", "a/b/", "c/") for n in "xyz"]
BAD = b"not an image".ljust(SIZE)
IMAGES = [encoded(picture(seed)).ljust(SIZE, b"\0") for seed in range(7)] + [encoded(picture(7))]
CONTENTS = [*IMAGES, BAD, BAD]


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


class Collection:
    def __init__(self, folder, build, seed, extra):
        self.extra = extra
        self.choose = random.Random(seed).choice
        self.photos, self.index, self.folder = folder / "photos", folder / "index", folder
        self.build, self.done, self.oldest = build, Counter(), 1
        self.write("kept.jpg", IMAGES[0])  # an index cannot be empty
        for name, data in zip(("x.jpg", "a/x.jpg", "a/b/y.jpg", "c/z.jpg"), IMAGES, strict=False):
            self.write(name, data)
        #: The answers of each snapshot, by number.
        self.answers = [None]
        self.note(build(self.photos, self.index, partition_size=2).snapshot)

    def write(self, name, data):
        (self.photos / name).parent.mkdir(parents=True, exist_ok=True)
        (self.photos / name).write_bytes(data)

    def files(self):
        return sorted(self.photos.rglob("[xyz].jpg"))

    def note(self, snapshot):
        if snapshot == len(self.answers):
            self.answers.append(ranking(self.index))
        assert ranking(self.index) == self.answers[snapshot] == self.answers[-1]

    def add_or_change(self):
        self.write(self.choose(NAMES), self.choose(CONTENTS))

    def change_keeping_mtime(self):
        overwrite_unnoticed(self.choose(self.files()), self.choose(CONTENTS))

    def move(self):
        name = self.choose(NAMES)
        (self.photos / name).parent.mkdir(parents=True, exist_ok=True)
        self.choose(self.files()).replace(self.photos / name)

    def delete(self):
        self.choose(self.files()).unlink()

    def update(self):
        refit, size = self.choose(["auto", "never"]), self.choose([1, 3, None])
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

    def add_or_drop_a_descriptor(self):
        """The answers of the other one stay as they are."""
        self.update()
        before, is_held = self.answers[-1], self.extra in self.descriptors()
        option = "drop_descriptor" if is_held else "add_descriptor"
        report = self.build(self.photos, self.index, refit="never", **{option: self.extra})
        assert (self.extra in self.descriptors(), ranking(self.index)) == (not is_held, before)
        self.note(report.snapshot)
        self.done[option] += 1

    def descriptors(self):
        return [d["descriptor"] for d in cbir_dist.open_index(self.index).info()["descriptors"]]

    def rollback(self):
        number = max(len(self.answers) - 1 - self.choose(range(4)), 1)
        if number < self.oldest:
            with pytest.raises(SnapshotExpiredError):
                cbir_dist.rollback(self.index, number)
            return
        self.answers.append(self.answers[number])
        self.note(cbir_dist.rollback(self.index, number))
        self.done["rollbacks"] += 1

    def vacuum(self):
        report = cbir_dist.vacuum(self.index, keep_days=0)
        if report.files:
            self.answers.append(self.answers[-1])
            self.done["vacuums"] += 1
        self.oldest = report.oldest
        self.note(len(self.answers) - 1)

    def step(self):
        steps = [self.add_or_change] * 3 + [self.update] * 2 + [self.rollback, self.vacuum]
        steps += [self.add_or_drop_a_descriptor]
        if self.files():
            steps += [self.change_keeping_mtime, self.move, self.delete]
        self.choose(steps)()

    def compare_with_a_fresh_build(self, name):
        self.update()
        for number in range(self.oldest, len(self.answers)):
            assert ranking(self.index, snapshot=number) == self.answers[number]
        report = self.build(self.photos, self.index, refit="now")
        assert report.read == 0
        self.note(report.snapshot)
        self.build(self.photos, self.folder / name, add_descriptor=self.extra)
        for using in self.descriptors():
            fresh = ranking(self.folder / name, using=using)
            assert dict(ranking(self.index, using=using)) == about(fresh)
        opened = [cbir_dist.open_index(place) for place in (self.index, self.folder / name)]
        assert opened[0].skipped() == opened[1].skipped()
        assert cbir_dist.verify(self.index) == []


@pytest.mark.parametrize(
    ("seed", "descriptor"),
    [
        pytest.param(seed, descriptor, marks=() if seed < 2 else pytest.mark.exhaustive)
        for seed, descriptor in enumerate(["cdh", "sketch"] * 2)
    ],
)
def test_any_sequence(tmp_path, build, sketch, seed, descriptor):
    (extra,) = {"cdh", "sketch"} - {descriptor}
    collection = Collection(tmp_path, partial(build, descriptor=descriptor), seed, extra)
    for turn in range(3):
        for _ in range(25):
            collection.step()
        collection.compare_with_a_fresh_build(f"fresh {turn}")
    kinds = {"added", "changed", "moved", "removed", "skipped", "rollbacks", "vacuums"}
    kinds |= {"add_descriptor", "drop_descriptor"}
    assert kinds <= (+collection.done).keys()
