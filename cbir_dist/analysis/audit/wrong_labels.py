"""Images that are far more like another class than like their own.

Likeness is the cosine between an image and a class's mean, both measured from the mean of the
classes' means. The mean of all images would lie inside a class that holds most of them. An image
is left out of its own class's mean, or a small class would vouch for it.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cbir_dist.analysis.evaluation.labels import class_names, is_label, some
from cbir_dist.arrays import Array, Floats
from cbir_dist.errors import UsageError

#: The time grows with the number of images times the number of classes.
MAX_CLASSES = 30_000
#: A smaller class has no mean to judge by. Its images are left alone, and it is never suggested.
_LEAST_MEMBERS = 3
#: A label is wrong if another class is more than this many times as like the image.
_TIMES = 2
#: A class is reported if its suspects are at least so many, and this share of it.
_MANY_SUSPECTS, _SUSPECT_SHARE = 10, 0.25
_COSINES_AT_ONCE = 1 << 22


def numbered(labels: Sequence[pa.DictionaryArray], column: str) -> tuple[list[str], list[Array]]:
    """The names of the classes, and for each partition its images' positions in them, or -1."""
    uses, texts = Counter[str](), []
    for own in labels:
        texts.append([text.decode(errors="backslashreplace") for text in own.dictionary.tolist()])
        uses.update(dict(zip(texts[-1], np.bincount(own.indices).tolist(), strict=True)))
    name_of = class_names(Counter({text: n for text, n in sorted(uses.items()) if is_label(text)}))
    sizes = Counter[str]()
    for text, name in name_of.items():
        sizes[name] += uses[text]
    names = sorted(name for name, size in sizes.items() if size >= _LEAST_MEMBERS)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise UsageError(
            f"Checking labels needs from 2 to {MAX_CLASSES:,} classes of at least {_LEAST_MEMBERS} "
            f"images, and {column} gives {len(names):,}; check the label and any filter."
        )
    position = {name: number for number, name in enumerate(names)}
    return names, [
        np.array([position.get(name_of.get(t, ""), -1) for t in own_texts], np.int32)[own.indices]
        for own_texts, own in zip(texts, labels, strict=True)
    ]


def add_to_sums(sums: Array, vectors: Floats, classes: Array) -> None:
    """Add each labelled image's vector to its class's row."""
    rows = np.argsort(classes, kind="stable")[np.count_nonzero(classes < 0) :]
    present, starts = np.unique(classes[rows], return_index=True)
    sums[present] += np.add.reduceat(vectors[rows], starts, dtype=np.float64)


def warn_of_mixed_classes(names: Sequence[str], sizes: Array, suspects: Array) -> None:
    """`suspects` has the class of each image whose label seems wrong."""
    counts = np.bincount(suspects, minlength=len(names))
    mixed = np.flatnonzero(counts >= np.maximum(_SUSPECT_SHARE * sizes, _MANY_SUSPECTS))
    if len(mixed):
        logging.getLogger("cbir_dist").warning(
            "Looks alone do not tell %s from the other classes, so many right labels may be "
            "listed. Leave out a label that means 'unknown' with --where, or try a descriptor "
            "that sees the difference.",
            some([repr(names[number]) for number in mixed.tolist()]),
        )


@dataclass(frozen=True, eq=False)
class Classes:
    centre: Floats
    #: For each class, the sum of its images' differences from the centre.
    sums: Floats

    @classmethod
    def of(cls, sums: Array, sizes: Array) -> "Classes":
        """`sums` are from `add_to_sums`."""
        centre = (sums / sizes[:, None]).mean(axis=0)
        return cls(centre.astype(np.float32), (sums - sizes[:, None] * centre).astype(np.float32))

    @cached_property
    def _means(self) -> Floats:
        return _unit(self.sums)

    def scores(self, vectors: Floats, classes: Array) -> tuple[Array, Array]:
        """Each image's score, which is above 0 for a wrong label, and the best other class."""
        scores, others = np.zeros(len(vectors)), np.full(len(vectors), -1)
        directions = _unit(differences := vectors - self.centre)
        own = np.einsum("ij,ij->i", directions, _unit(self.sums[classes] - differences))
        due = np.flatnonzero((classes >= 0) & (_TIMES * own < 1))  # no cosine is above 1
        step = _COSINES_AT_ONCE // len(self.sums)
        for rows in (due[start : start + step] for start in range(0, len(due), step)):
            cosines = directions[rows] @ self._means.T
            cosines[np.arange(len(rows)), classes[rows]] = -np.inf
            others[rows], best = cosines.argmax(axis=1), cosines.max(axis=1)
            scores[rows] = (best > own[rows]) * (best - _TIMES * own[rows]) / (1 + _TIMES)
        return scores, others


def _unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return np.asarray(vectors / np.maximum(lengths, 1e-20))
