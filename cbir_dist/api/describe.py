"""Descriptors on their own, with no index."""

from typing import Any

from cbir_dist.api.inputs import as_list, load_pixels
from cbir_dist.arrays import Array
from cbir_dist.descriptors import get_descriptor
from cbir_dist.descriptors.registry import DEFAULT
from cbir_dist.locations import StorageOptions


def describe(
    images: Any, descriptor: str = DEFAULT, *, storage_options: StorageOptions = None, **params: Any
) -> Array:
    """The raw features of an image or a list of them, a row each, as an index would store them.

    >>> import numpy as np
    >>> describe(np.zeros((64, 64, 3), np.uint8), "cdh").shape
    (1, 459)
    """
    chosen = get_descriptor(descriptor, **params)
    items, area = as_list(images), chosen.working_pixels
    pixels = [load_pixels(items, i, area, None, storage_options) for i in range(len(items))]
    return chosen.extractor(chosen.create_assets())(pixels)
