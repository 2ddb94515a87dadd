"""What one would write with Dask, Pillow and scikit-image for `cdh`: FOLDER OUTPUT CORES."""

import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import zarr
from distributed import Client
from PIL import Image

from tests.descriptors.cdh_reference import reference_cdh

AREA = 15_000  # as many pixels as `cdh` describes by default
PARTITION = 250
EDGES = np.r_[0, np.geomspace(1e-6, 10, 64)]


def describe(path):
    image = Image.open(path).convert("RGB")
    scale = (AREA / (image.width * image.height)) ** 0.5
    size = round(image.width * scale), round(image.height * scale)
    return reference_cdh(np.asarray(image.resize(size, Image.BILINEAR)))


def extract(paths, output):
    features = np.array([describe(path) for path in paths], np.float32)
    pd.DataFrame({"path": paths}).to_parquet(f"{output}.parquet")
    zarr.save_array(f"{output}.zarr", features)
    return np.array([np.histogram(column, EDGES)[0] for column in features.T])


def main(folder, output, cores):
    paths = sorted(map(str, Path(folder).rglob("*.jpg")))
    Path(output).mkdir()
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=int(cores), threads_per_worker=1, **loopback):
        parts = [
            dask.delayed(extract)(paths[start : start + PARTITION], f"{output}/{start}")
            for start in range(0, len(paths), PARTITION)
        ]
        shares = dask.delayed(sum)(parts).compute() / len(paths)
    entropies = -(shares * np.log2(np.maximum(shares, 1e-300))).sum(axis=1)
    np.save(f"{output}/columns.npy", np.argsort(-entropies)[:350])
    print(len(paths))


if __name__ == "__main__":
    main(*sys.argv[1:])
