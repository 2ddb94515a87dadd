"""A search in two steps: each request prepares its own, and those that wait share a scan.

A scan is bound by the speed of memory, so one scan for eight queries costs about as much as three
scans for one query each.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbir_dist.api.results import Hit
from cbir_dist.arrays import Floats
from cbir_dist.display.thumbnails import data_url, jpeg_of_file
from cbir_dist.images.decode import Region
from cbir_dist.web.image_ids import GoneError, has_moved
from cbir_dist.web.service import IndexService, OpenSnapshot, Record


@dataclass(frozen=True, kw_only=True)
class Search:
    """The parameters of /api/search. At most one of `image`, `key` and `upload` is given."""

    image: str | None
    key: str | None
    upload: bytes | None
    text: str | None
    like: Sequence[str]
    unlike: Sequence[str]
    filter: str
    region: Region | None
    skip_gone: bool
    preview: bool
    #: Keywords that `Index.query` and `Index.search` both take as they are, such as `k`.
    options: dict[str, Any]


@dataclass(frozen=True)
class Scan:
    """What searches must have in common to share a scan."""

    snapshot: OpenSnapshot
    options: tuple[tuple[str, Any], ...]

    def __call__(self, queries: list[Hit | Floats]) -> list[list[Record]]:
        """The hits of each indexed image or search vector."""
        index, options = self.snapshot.index, dict(self.options)
        # A hit's `query` is the path of an indexed image, or the position of a vector.
        images: dict[str, Hit] = {}
        vectors: list[Floats] = []
        labels: list[str | int] = []
        for query in queries:
            if isinstance(query, Hit):
                labels.append(images.setdefault(query.path, query).path)
            else:
                labels.append(len(vectors))
                vectors.append(query)
        hits: list[Hit] = []
        if images:
            hits += index.query(list(images.values()), exclude_self=True, **options)
        if vectors:
            hits += index.search(np.concatenate(vectors), **options)
        by_label = defaultdict(list)
        for hit in hits:
            by_label[hit.query].append(hit)
        return [_ranked(self.snapshot, by_label[label]) for label in labels]


def prepare(
    service: IndexService, request: Search
) -> tuple[Record, tuple[Scan, Hit | Floats] | None]:
    """The answer, and the scan and query that its `hits` still need.

    A search with words, marks or a region is finished here, alone.
    """
    snapshot = service.latest()
    options: dict[str, Any] = request.options | {"where": service.where(snapshot, request.filter)}
    found, gone = _find(snapshot, request)
    liked, unliked = (
        [found[i] for i in ids if i in found] for ids in (request.like, request.unlike)
    )
    image: Hit | bytes | None = request.upload
    if request.key is not None:
        image = snapshot.index.find(key=[request.key])[0]
    elif request.image in found:
        image = found[request.image]
    elif request.image is not None and request.text is None:
        if not liked:
            raise gone[request.image]
        image = liked.pop(0)
    answer = snapshot.version | {
        "query": snapshot.record(image) if isinstance(image, Hit) else None,
        "text": request.text,
        "like": list(map(snapshot.record, liked)),
        "unlike": list(map(snapshot.record, unliked)),
        "gone": list(gone),
        "moved": [image_id for image_id, hit in found.items() if has_moved(image_id, hit)],
    }
    region, rest = None if request.image in gone else request.region, None
    if request.text is None and region is None and not liked and not unliked:
        query = image if isinstance(image, Hit) else snapshot.index.embed(image)
        rest = Scan(snapshot, tuple(options.items())), query
    else:
        options |= {"text": request.text, "like": liked, "unlike": unliked, "region": region}
        hits = snapshot.index.query(image, exclude_self=True, **options)
        answer["hits"] = _ranked(snapshot, hits)
    if isinstance(image, bytes) and request.preview:
        answer["query"] = {"preview": data_url(jpeg_of_file(image, 560))}
    return answer, rest


def _ranked(snapshot: OpenSnapshot, hits: Sequence[Hit]) -> list[Record]:
    return [
        record | {"rank": hit.rank, "distance": hit.distance}
        for hit, record in zip(hits, snapshot.records(hits), strict=True)
    ]


def _find(snapshot: OpenSnapshot, request: Search) -> tuple[dict[str, Hit], dict[str, GoneError]]:
    """The images that a search names by id and, with `skip_gone`, the ids that name none."""
    found, gone = {}, {}
    for image_id in (request.image, *request.like, *request.unlike):
        try:
            if image_id is not None:
                found[image_id] = snapshot.ids.find(image_id)
        except GoneError as error:
            if not request.skip_gone:
                raise
            gone[str(image_id)] = error
    return found, gone
