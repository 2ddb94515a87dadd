"""Indexes that release 0.1.0 wrote in format 1, one for each descriptor. Never make them again.

Each has a DataFrame source with metadata and versions, so an update needs none of its files.
Snapshot 1 has 12 images and a bad file; 2 has one image fewer; 3 has a new price. `answers.json`
has what that release returned for each snapshot.
"""

import json
import zipfile
from pathlib import Path

FOLDER = Path(__file__).parent / "frozen"


def unpack_frozen(descriptor, index):
    """Returns the recorded answers."""
    with zipfile.ZipFile(FOLDER / f"{descriptor}.zip") as archive:
        archive.extractall(index, [name for name in archive.namelist() if name != "answers.json"])
        return json.loads(archive.read("answers.json"))
