"""The `vectors` descriptor, which stands for vectors that the user has brought."""

from dataclasses import dataclass

import numpy as np

from cbir_dist.descriptors.base import Assets, Corpus, Descriptor, Extractor
from cbir_dist.descriptors.model import Model
from cbir_dist.errors import UsageError
from cbir_dist.metrics.cosine import Cosine


@dataclass(frozen=True)
class ReadyMade(Descriptor):
    """Its features are the search vectors, already at unit length."""

    name = "vectors"

    @property
    def working_pixels(self) -> int:
        raise no_pixels("Describing an image")

    def parts(self, assets: Assets) -> dict[str, int]:
        return {}

    def extractor(self, assets: Assets) -> Extractor:
        raise no_pixels("Describing an image")

    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        return Model(Cosine(), np.arange(len(corpus.entropies)))


def no_pixels(what: str) -> UsageError:
    return UsageError(
        f"{what} needs pixels, and this index holds only ready-made vectors; use search() with a "
        "vector, or query an indexed row with find(), --indexed or --by-key."
    )
