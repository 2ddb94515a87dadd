"""Write a small collection of real photographs to try cbir-dist on.

    python jobs/sample_photos.py FOLDER

They ship with scikit-image, whose `skimage.data` credits each one: all are CC0, in the public
domain, or have no known restrictions. Each gets a folder with the whole and five views of it.
"""

import sys
from pathlib import Path

from PIL import Image
from skimage import data

PHOTOGRAPHS = {
    "astronaut": data.astronaut,
    "brick": data.brick,
    "cameraman": data.camera,
    "cat": data.chelsea,
    "coffee": data.coffee,
    "coins": data.coins,
    "galaxies": data.hubble_deep_field,
    "grass": data.grass,
    "gravel": data.gravel,
    "retina": data.retina,
    "rocket": data.rocket,
    "tissue": data.immunohistochemistry,
}
#: Left, top, right and bottom, as shares of the width and height.
VIEWS = {
    "whole": (0, 0, 1, 1),
    "centre": (0.15, 0.15, 0.85, 0.85),
    "left": (0, 0.1, 0.7, 0.9),
    "right": (0.3, 0.1, 1, 0.9),
    "top": (0.1, 0, 0.9, 0.7),
    "bottom": (0.1, 0.3, 0.9, 1),
}


def write_samples(folder: Path) -> None:
    for name, load in PHOTOGRAPHS.items():
        photo = Image.fromarray(load())
        (folder / name).mkdir(parents=True, exist_ok=True)
        for view, shares in VIEWS.items():
            left, top, right, bottom = (s * n for s, n in zip(shares, photo.size * 2, strict=True))
            photo.crop((left, top, right, bottom)).save(folder / name / f"{view}.jpg", quality=90)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_samples(Path(sys.argv[1]))
