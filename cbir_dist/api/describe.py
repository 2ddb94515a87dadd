"""Descriptors on their own, with no index."""

from typing import Any

from cbir_dist.api.inputs import as_list, load_pixels
from cbir_dist.arrays import Array
from cbir_dist.descriptors import get_descriptor
from cbir_dist.descriptors.registry import DEFAULT
from cbir_dist.locations import StorageOptions
from cbir_dist.store.image_reader import ImageReader


def describe(
    images: Any, descriptor: str = DEFAULT, *, storage_options: StorageOptions = None, **params: Any
) -> Array:
    """Compute the raw features of images, as an index would store them.

    Parameters
    ----------
    images : image or list of images
        A path, URL, bytes, open file, array or PIL image.
    descriptor : str
        Its name.
    storage_options : dict, optional
        As for `open_index`.
    **params
        The descriptor's parameters.

    Returns
    -------
    array
        A row for each image.

    Examples
    --------
    >>> cbir_dist.describe("photos/red/000.jpg", "cdh").shape
    (1, 459)
    """
    chosen = get_descriptor(descriptor, **params)
    items, area = as_list(images), chosen.working_pixels
    pixels = [
        load_pixels(items, i, area, None, ImageReader(storage_options)) for i in range(len(items))
    ]
    return chosen.extractor(chosen.create_assets())(pixels)
