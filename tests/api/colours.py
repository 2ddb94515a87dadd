"""A descriptor that reads three words, so that queries in words are tested without a network."""

from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

import cbir_dist
from cbir_dist.descriptors import Descriptor, Model, registry
from cbir_dist.metrics.cosine import Cosine

COLOURS = {
    "red": (250, 0, 0),
    "orange": (250, 120, 0),
    "yellow": (250, 250, 0),
    "green": (0, 250, 0),
    "blue": (0, 0, 250),
    "purple": (200, 0, 250),
    "pink": (250, 0, 130),
}


@dataclass(frozen=True)
class Colours(Descriptor):
    name = "colours"
    working_pixels = 4096

    def parts(self, assets):
        return {"colour": 3, "gap": 1}

    def extractor(self, assets):
        return lambda images: np.array([[*pixels.mean((0, 1)), 0] for pixels in images], "f4")

    def embed_text(self, texts, assets):
        """As with a real model, most of a text's vector points away from all the images."""
        return np.array(
            [[*(c in text for c in ("red", "green", "blue")), 8**0.5] for text in texts]
        )

    def fit(self, corpus, assets):
        return Model(Cosine(), np.arange(4))


@pytest.fixture(scope="module")
def colours(_cluster, tmp_path_factory):
    """The folder of one image for each colour, and an index whose second descriptor reads text."""
    photos = tmp_path_factory.mktemp("colours")
    for name, colour in COLOURS.items():
        Image.new("RGB", (64, 48), colour).save(photos / f"{name}.png")
    index = tmp_path_factory.mktemp("index")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry._BUILT_IN, "colours", f"{__name__}:Colours")
        options = {"descriptor": "cdh", "add_descriptor": "colours", "progress": False}
        cbir_dist.build(photos, index, client=_cluster, **options)
        yield photos, index
