"""A mount that never answers."""

import pytest

from cbir_dist.errors import SourceError
from cbir_dist.sources.folder import list_folder
from cbir_dist.storage.files import read_file, read_files, read_statuses, relative_to
from tests.storage.support import hung_mount


@pytest.fixture
def hung(tmp_path, monkeypatch):
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.2")
    point = tmp_path / "photos/nas"
    point.mkdir(parents=True)
    (tmp_path / "link").symlink_to(point)
    with hung_mount(point):
        yield point


def test_listing(hung):
    for root in (hung, hung.parent):
        with pytest.raises(SourceError, match=f"holds {root} hangs"):
            list_folder(str(root), [b""])
    with pytest.raises(SourceError, match="hangs"):
        relative_to(f"{hung}/a", f"{hung}/a/b")


@pytest.mark.parametrize("way", ["photos/nas", "link"])
def test_stat_and_read(hung, tmp_path, way):
    here = str(tmp_path / "local.jpg")
    files = [here, *(f"{tmp_path}/{way}/{number}.jpg" for number in range(200))]
    for outcomes in (read_statuses(files, None), read_files(files, [1] * 201, None)):
        with pytest.raises(SourceError, match=r"hangs: no answer within 0\.2 s"):
            list(outcomes)
    with pytest.raises(SourceError, match="no answer"):
        read_file(files[1], None)
