"""Resampling of decoded images."""

import numpy as np
from PIL import Image

from cbir_dist.arrays import Pixels


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """The image at exactly this size."""
    if pixels.shape[:2] == (height, width):
        return pixels
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
