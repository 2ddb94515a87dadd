"""The features and signatures that released code gives for a fixed set of image files.

`python -m tests.descriptors.pins` records the values of new images, descriptors and descriptor
versions. It never replaces a recorded value, because users' indexes hold those.
"""

from pathlib import Path

import numpy as np

import cbir_dist
from cbir_dist.attributes.signature import signature
from cbir_dist.descriptors import get_descriptor
from cbir_dist.descriptors.registry import descriptor_names
from cbir_dist.images.decode import decode

FOLDER = Path(__file__).with_name("pinned")
IMAGES = sorted((FOLDER / "images").iterdir())
#: All descriptors share the decoder, so only `fusion` is pinned on every format.
_FEW = ("alpha.png", "grey.jpg", "large.jpg", "medium.jpg", "small.jpg", "strip.jpg")
#: A descriptor's name and parameters, by the name of the file that pins them.
VARIANTS = {name: (name, {}) for name in descriptor_names()} | {
    "cdh-lab": ("cdh", {"space": "lab", "distance": 2}),
    "dinov2": ("dinov2", {"device": "cpu"}),
    "siglip": ("siglip", {"device": "cpu", "precision": "float32"}),
}


def file_of(variant):
    if variant == "signature":
        return FOLDER / "signature.npz"
    return FOLDER / f"{variant}.v{get_descriptor(VARIANTS[variant][0]).version}.npz"


def recorded(variant):
    """Rows by the image's name."""
    with np.load(file_of(variant)) as rows:
        return dict(rows)


def computed(variant):
    if variant == "signature":
        area = get_descriptor("fusion").working_pixels
        return {file.name: signature(decode(file.read_bytes(), area).pixels) for file in IMAGES}
    name, parameters = VARIANTS[variant]
    files = [file for file in IMAGES if name == "fusion" or file.name in _FEW]
    rows = cbir_dist.describe(files, name, **parameters)
    return {file.name: row for file, row in zip(files, rows, strict=True)}


if __name__ == "__main__":
    for variant in ("signature", *VARIANTS):
        old = recorded(variant) if file_of(variant).exists() else {}
        rows = {name: old.get(name, row) for name, row in computed(variant).items()}
        if rows.keys() != old.keys():
            np.savez_compressed(file_of(variant), **rows)
