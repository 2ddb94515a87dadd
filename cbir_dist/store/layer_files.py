"""The files of a layer: the inverted lists of some segments' vectors, and their directory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from cbir_dist.arrays import Array, Floats
from cbir_dist.metrics import Block
from cbir_dist.metrics.reach import Trials
from cbir_dist.store.records import Layer, Segment, Stored
from cbir_dist.store.store import Store, new_name

LISTS = "lists"
#: A layer of another revision is not used. Its segments are scanned until an update replaces it.
REVISION = 2
#: A run of bytes that can be read and checked by itself, and the number of rows in it.
PIECE = np.dtype(
    [("file", "<i4"), ("rows", "<i4"), ("start", "<i8"), ("stop", "<i8"), ("checksum", "<u8")]
)
_CENTROIDS = "centroid_"


@dataclass(frozen=True)
class Directory:
    #: A `PIECE` for each list, its centroid and its spread.
    pieces: Array
    centroids: Block
    spreads: Floats
    trials: Trials

    def write(self, store: Store) -> Stored:
        centroids = {_CENTROIDS + name: array for name, array in self.centroids.items()}
        own = {"pieces": self.pieces, "spreads": self.spreads}
        return store.write_bundle(LISTS, own | centroids | self.trials._asdict())

    @classmethod
    def read(cls, store: Store, layer: Layer) -> "Directory":
        arrays = store.read_bundle(layer.directory)
        centroids = {n.removeprefix(_CENTROIDS): a for n, a in arrays.items() if _CENTROIDS in n}
        trials = Trials(*(arrays[name] for name in Trials._fields))
        return cls(arrays["pieces"], centroids, arrays["spreads"], trials)


def write_pieces(
    store: Store, folder: str, contents: Iterable[tuple[int, bytes]]
) -> tuple[Stored, Array]:
    """One file of pieces, each given with its number of rows."""
    data, pieces = bytearray(), []
    for rows, content in contents:
        pieces.append((0, rows, len(data), len(data) + len(content), xxh3_64_intdigest(content)))
        data += content
    return store.write(new_name(folder), memoryview(data)), np.array(pieces, PIECE)


def read_piece(
    store: Store, name: str, piece: np.void, whole: memoryview | None = None
) -> memoryview:
    """`whole` is the file's content, if that is at hand."""
    start, stop = int(piece["start"]), int(piece["stop"])
    return store.read_checked_range(name, start, stop, int(piece["checksum"]), whole)


def members_of(
    layers: Iterable[Layer], segments: Sequence[Segment], descriptor: str
) -> Mapping[Layer | None, dict[int, int]]:
    """The segments that each of a descriptor's layers holds, and under None those that none does.

    Each is given as its position in `segments`, with its number in the layer.
    """
    usable = (layer for layer in layers if layer.revision == REVISION)
    by_id = {layer.id: layer for layer in usable if layer.descriptor == descriptor}
    members: dict[Layer | None, dict[int, int]] = defaultdict(dict, {None: {}})
    for position, segment in enumerate(segments):
        if segment.live_images:
            layer, number = segment.vectors[descriptor].member or ("", 0)
            members[by_id.get(layer)][position] = number
    return dict(members)
