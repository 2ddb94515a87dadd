"""Queries in words: which descriptor answers them, and their search vectors."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cbir_dist.api.inputs import Embedded, as_list
from cbir_dist.api.results import Query
from cbir_dist.arrays import Floats
from cbir_dist.descriptors.ready_made import ReadyMade
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.store import View

#: Far more than any model reads, so that a pasted book is refused without loading one.
MAX_CHARACTERS = 5_000
_STRAY_BYTE = re.compile("[\ud800-\udfff]")


def text_descriptor(view: View, using: str | None) -> str:
    """`using` if it is given; else the view's own descriptor, or the first that reads text."""
    chosen = View(view.store, view.snapshot, using) if using else view
    if chosen.descriptor.reads_text:
        return chosen.record.name
    if isinstance(chosen.descriptor, ReadyMade):
        raise UsageError(
            "This index holds only ready-made vectors; embed the text with the model that made "
            "them, and give the vector to search()."
        )
    for record in view.snapshot.descriptors:
        with suppress(CbirError):  # such as a plugin that is not installed here
            if View(view.store, view.snapshot, record.name).descriptor.reads_text:
                if not using:
                    return record.name
                break
    else:
        raise UsageError(
            "The index has no descriptor that reads text; add one with "
            "`cbir update INDEX --add-descriptor siglip`."
        )
    raise UsageError(f"{chosen.record.name} does not read text; use {record.name}.")


def as_texts(text: Any) -> list[str]:
    """One text or many, as a list."""
    texts = as_list(text)
    for item in texts:
        if not isinstance(item, str):
            raise UsageError(f"A {type(item).__name__} is not text; give a str or a list of them.")
        if len(item) > MAX_CHARACTERS:
            raise UsageError(f"A text has {len(item):,} characters; give a phrase or a sentence.")
        if not any(character.isprintable() and not character.isspace() for character in item):
            raise UsageError("A text is empty; give some words to search for.")
        if _STRAY_BYTE.search(item):
            raise UsageError(f"The text {item[:30]!a} has bytes that are not UTF-8; convert it.")
    return list(map(str, texts))


def embed_texts(view: View, texts: Sequence[str]) -> Floats:
    """The model's centring and projection are fitted to images, so they are not applied to text."""
    if not texts:
        return np.empty((0, view.record.model.dimensions), np.float32)
    vectors = view.descriptor.embed_text(texts, view.assets)
    return view.metric.canonical(np.array(vectors, np.float32, order="C"))


def with_texts(
    view: View, images: Embedded | None, texts: Sequence[str]
) -> tuple[Embedded, Floats]:
    """A query for each image with each text: its image's vector, if any, and its text's."""
    vectors = embed_texts(view, texts)
    if images is None:
        return Embedded([Query(text, text=text) for text in texts], vectors[:0], {}), vectors
    queries = [
        replace(query, label=f"{query.label} + {text}", text=text)
        for query in images.queries
        for text in texts
    ]
    pairs = Embedded(queries, images.vectors.repeat(len(texts), axis=0), images.failed)
    return pairs, np.tile(vectors, (len(images.queries), 1))
