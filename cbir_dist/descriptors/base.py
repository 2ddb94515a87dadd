"""What every descriptor provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from cbir_dist.arrays import Array, Floats, Pixels
from cbir_dist.descriptors.model import Model
from cbir_dist.errors import CbirError

#: Arrays fixed when an index is created and stored in it, such as Φ or a hash of weights.
Assets: TypeAlias = Mapping[str, Array]
#: Decoded images of any shapes to raw features, shape (n, width). Safe to call from threads.
Extractor: TypeAlias = Callable[[Sequence[Pixels]], Array]


def one_at_a_time(
    describe: Callable[[Pixels], Array], width: int, dtype: type[np.generic]
) -> Extractor:
    """The extractor of a descriptor that gains nothing from batches."""

    def extract(images: Sequence[Pixels]) -> Array:
        features = np.empty((len(images), width), dtype)
        for row, pixels in zip(features, images, strict=True):
            row[:] = describe(pixels)
        return features

    return extract


class WeightsUnavailableError(CbirError):
    """A descriptor's pretrained weights cannot be downloaded."""


class BatchExtractor(Protocol):
    """An extractor that is fast only on full batches of images of one shape, as on a GPU."""

    @property
    def batch_size(self) -> int: ...

    @property
    def input_shape(self) -> Callable[[int, int], tuple[int, int]]:
        """From an image's height and width to those that `embed` needs. It can be pickled."""

    def embed(self, images: list[Pixels]) -> Array:
        """Raw features of up to `batch_size` images that are resized to the same input shape."""


@dataclass(frozen=True)
class Corpus:
    """What the reduction knows of a collection. It does not depend on the partitioning."""

    images: int
    #: Shannon entropy of each raw column over all images, in bits.
    entropies: Array
    #: Raw features of the `sample_size` images with the smallest distinct content hashes.
    sample: Floats


@dataclass(frozen=True)
class Descriptor(ABC):
    """A way to describe images. Its fields are its parameters: bool, int, float, str or None."""

    name: ClassVar[str]
    #: Raise it when the same image and parameters start to give other features.
    version: ClassVar[int] = 1
    #: The type in which extractors return raw features and the index stores them.
    dtype: ClassVar[type[np.generic]] = np.float32
    #: How many rows `fit` wants in `Corpus.sample`.
    sample_size: ClassVar[int] = 0
    #: Parameters that only `fit` reads. Changing them decodes no image.
    model_parameters: ClassVar[tuple[str, ...]] = ()
    #: Parameters that say only how or where to compute. Changing them changes nothing stored.
    runtime_parameters: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def working_pixels(self) -> int:
        """The area that the extractor needs; larger images are reduced towards it on decoding."""

    @property
    def seconds_per_image(self) -> float:
        """Roughly, on one core, if it is far more than decoding takes. It sizes the partitions."""
        return 0.0

    @property
    def may_be_cosine(self) -> bool:
        """False if `fit` is sure to choose another metric, which rules out approximate search."""
        return True

    @property
    def reads_text(self) -> bool:
        return type(self).embed_text is not Descriptor.embed_text

    @abstractmethod
    def parts(self, assets: Assets) -> dict[str, int]:
        """The name and width of each run of raw columns, in order."""

    def create_assets(self) -> dict[str, Array]:
        """Called once per index. Equal parameters should give equal assets."""
        return {}

    @abstractmethod
    def extractor(self, assets: Assets) -> Extractor:
        """Load what describing needs. Called once per process."""

    def gpus(self) -> list[str]:
        """Optional: the GPUs of this machine to index on. Each then runs one `gpu_extractor`."""
        return []

    def gpu_extractor(self, assets: Assets, gpu: str) -> BatchExtractor:
        """Load the model onto one of `gpus()`."""
        raise NotImplementedError

    def embed_text(self, texts: Sequence[str], assets: Assets) -> Floats:
        """Optional: a row for each text, to be compared with search vectors as it is."""
        raise NotImplementedError

    @abstractmethod
    def fit(self, corpus: Corpus, assets: Assets) -> Model:
        """Turn the reduction's result into the map from raw features to search vectors."""

    def spec(self) -> dict[str, Any]:
        """A JSON object that `descriptor_from_spec` turns back into this descriptor."""
        return {"name": self.name, "version": self.version, "parameters": asdict(self)}
