"""The floor for large JPEGs: read each, decode it at an eighth of its size, keep nothing."""

import sys
from multiprocessing import Pool
from pathlib import Path

import simplejpeg


def decode(path):
    simplejpeg.decode_jpeg(
        path.read_bytes(), fastdct=True, fastupsample=True, min_height=1, min_width=1, min_factor=8
    )


if __name__ == "__main__":
    with Pool(int(sys.argv[2])) as pool:
        print(len(pool.map(decode, list(Path(sys.argv[1]).rglob("*.jpg")), 8)))
