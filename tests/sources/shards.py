"""Shards for tests."""

import io
import tarfile
from pathlib import Path

from tests.support import encoded, picture

#: Files that img2dataset, webdataset, datasets and clip-retrieval wrote.
WRITTEN = Path(__file__).parent / "written"


def write_tar(path, files, form=tarfile.PAX_FORMAT):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w", format=form) as archive:
        for name, data in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def images(*seeds):
    return {f"{seed:03d}.jpg": encoded(picture(seed)) for seed in seeds}
