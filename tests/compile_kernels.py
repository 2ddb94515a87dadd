"""Fill Numba's cache, so that no test and no demo has to wait for the common kernels."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cbir_dist
from cbir_dist.cluster import Cluster
from cbir_dist.indexing.lists.upkeep import LEAST_ROWS
from tests.support import picture, write_collection

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Cluster(workers=1).connect() as client:
        photos = write_collection(Path(folder, "photos"), 6)
        shutil.copy(photos / "red/000.jpg", photos / "copy.jpg")
        picture(0).resize((640, 480)).save(photos / "larger.jpg")
        for descriptor in ("hybrid", "fusion", "cdh", "hcs-4"):
            location = Path(folder, descriptor)
            cbir_dist.build(photos, location, descriptor=descriptor, client=client, progress=False)
            index = cbir_dist.open_index(location, client=client)
            index.query([picture(0), picture(1)], 3)
        index.duplicates()

        vectors, location = np.random.default_rng(0).random((LEAST_ROWS, 4)), Path(folder, "lists")
        options = {"vector_column": "v", "approximate": True, "client": client, "progress": False}
        cbir_dist.build(pd.DataFrame({"v": list(vectors)}), location, **options)
        cbir_dist.open_index(location, client=client).search(vectors[0], recall=0.9)
