"""ICC profiles: from an image's own colour space to sRGB."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from cbir_dist.images.pillow import require_feature

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_MODES = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}


def to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """An L, RGB or CMYK image as RGB. Like viewers, this ignores a profile that does not fit."""
    if image.mode == "L" and _mode_of(profile) == "RGB":
        image = image.convert("RGB")
    if image.mode == _mode_of(profile) and (transform := _transform(profile)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def changes_colours(profile: bytes) -> bool:
    """False for no profile, a broken one, and the many variants of sRGB."""
    return _mode_of(profile) is not None and _transform(profile) is not None


def _mode_of(profile: bytes) -> str | None:
    return _MODES.get(profile[16:20])


@lru_cache(maxsize=32)
def _transform(profile: bytes) -> "ImageCmsTransform | None":
    require_feature("littlecms2")
    from PIL import ImageCms

    mode = _MODES[profile[16:20]]
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    return None if _is_identity(transform, mode) else transform


def _is_identity(transform: "ImageCmsTransform", mode: str) -> bool:
    """Whether a grid of colours passes unchanged. A profile's name would prove nothing."""
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    grid = np.stack(np.meshgrid(*[levels] * 3), axis=-1).reshape(1, -1, 3)
    probe = Image.fromarray(grid).convert(mode)
    before = np.asarray(probe.convert("RGB"), np.int16)
    return bool(np.abs(before - np.asarray(transform.apply(probe))).max() <= 1)
