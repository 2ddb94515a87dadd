import pytest

from cbir_dist.store import Store, View


@pytest.fixture
def indexed(build, tmp_path):
    """Save images or bytes, given by their paths below a folder, and index that folder."""

    def index(name, images):
        for path, image in images.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(image, bytes):
                (tmp_path / name / path).write_bytes(image)
            else:
                image.save(tmp_path / name / path)
        build(tmp_path / name, tmp_path / f"{name}.index")
        return View.open(Store.at(tmp_path / f"{name}.index"))

    return index
