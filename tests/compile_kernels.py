"""Fill Numba's cache, so that no test and no demo has to wait for the common kernels."""

import shutil
import tempfile
from pathlib import Path

import cbir_dist
from cbir_dist.cluster import Cluster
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
