"""`cbir audit` and `Index.audit`, and the quality measures in filters."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import cbir_dist
from cbir_dist.analysis.audit.outliers import Reference
from cbir_dist.errors import UsageError
from cbir_dist.metrics import Cosine
from tests.audit.pictures import scene
from tests.store.frozen import unpack_frozen
from tests.support import CLASSES, run_command

FAULTY = {
    "blurrier": ("blurry", lambda image: image.filter(ImageFilter.GaussianBlur(3))),
    "blurred": ("blurry", lambda image: image.filter(ImageFilter.GaussianBlur(1))),
    "dim": ("dark", lambda image: image.point(lambda level: level // 5)),
    "pale": ("overexposed", lambda image: image.point(lambda level: 200 + level // 5)),
    "empty": ("blank", lambda image: image.point(lambda _: 0)),
    "icon": ("tiny", lambda image: image.reduce(4)),
    "strip": ("odd-shape", lambda image: image.crop((0, 0, 192, 50))),
}


@pytest.fixture(scope="module")
def location(tmp_path_factory, _cluster):
    """Three classes in two splits, one green image among the red, a stray one, and `FAULTY`."""
    root, rows = tmp_path_factory.mktemp("audit"), []

    def add(image, path, kind=None):
        (path := root / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        rows.append({"path": str(path), "kind": kind, "Contrast": "high", "score": len(rows)})

    for seed in range(48):
        kind, split = CLASSES[seed % 3], ("train", "test")[seed % 2]
        add(scene(seed), f"{split}/{kind}/{seed}.jpg", kind.upper() if seed < 3 else kind)
    add(scene(100), "train/red/wrong.jpg", "red")
    add(Image.fromarray(np.indices((128, 192)).sum(axis=0) % 16 < 8), "other/stray.png")
    for name, (_, plant) in FAULTY.items():
        add(plant(scene(60)), f"faulty/{name}.jpg")
    options = {"descriptor": "fusion", "partition_size": 20, "progress": False}
    cbir_dist.build(pd.DataFrame(rows), root / "index", client=_cluster, **options)
    return root / "index"


def listed(rows, *issues):
    return [(Path(row["path"]).stem, row["issue"]) for row in rows if row["issue"] in issues]


def test_faults_come_worst_first_and_the_same_on_threads_as_on_workers(location, cbir):
    done = cbir("audit", location, "--json")
    expected = [(name, issue) for name, (issue, _) in FAULTY.items()]
    assert (done.status, listed(done.records, *dict(expected).values())) == (0, expected)
    assert "Audited 57 images: 2 blurry, 1 dark, 1 overexposed, 1 blank, 1 tiny" in done.err
    assert all(0 < row["score"] <= 1 and row["suggested"] is None for row in done.records)
    found = cbir_dist.open_index(location, workers=2).audit()
    assert [row["path"] for row in found] == [row["path"] for row in done.records]
    assert found.column_names[:4] == ["path", "issue", "score", "suggested"]
    assert {"kind", "meta_score"} < set(found.column_names)


def test_an_outlier_is_judged_among_the_images_that_pass_the_filter(location):
    found = cbir_dist.open_index(location).audit(where="path NOT LIKE '%/faulty/%'")
    assert (found.images, found.counts, listed(found, "outlier")) == (
        50,
        {"outlier": 1},
        [("stray", "outlier")],
    )


@pytest.mark.parametrize("label", ["KIND", "folder"])
def test_a_wrong_label_gets_a_suggestion(location, label):
    found = cbir_dist.open_index(location).audit(label, where="kind IS NOT NULL")
    assert [(Path(row["path"]).stem, row["suggested"]) for row in found] == [("wrong", "green")]
    assert "looks like green" in found.to_html()


def test_labels_that_make_no_classes_are_refused(location, cbir):
    assert "no column 'colour'" in cbir("audit", location, "--label", "colour").err
    for label, classes in (("Contrast", 1), ("path", 0)):
        with pytest.raises(UsageError, match=f"at least 3 images, and {label} gives {classes};"):
            cbir_dist.open_index(location).audit(label)


def test_a_filter_uses_measures_by_name_and_metadata_keeps_its_own(location):
    index = cbir_dist.open_index(location)

    def passing(where):
        hits = index.query(scene(0), k=100, where=where)
        return sorted(Path(path).stem for path in hits.paths)

    assert passing("Sharpness < 0.48") == ["blurred", "blurrier"]
    assert passing("contrast = 'high' AND measured_contrast < 0.01") == ["empty"]


def test_a_released_index_is_audited_as_far_as_it_can_be(tmp_path):
    unpack_frozen("fusion", tmp_path)
    done = run_command("audit", tmp_path)
    assert (done.status, "11 of the images lack" in done.err) == (1, True)
    assert "`cbir update INDEX --quality`" in done.err
    with pytest.raises(UsageError, match=r"uses sharpness.*update INDEX --quality"):
        cbir_dist.open_index(tmp_path).audit(where="sharpness > 0")


def vector_index(location, client, vectors, **columns):
    frame = pd.DataFrame({"path": [f"/{n}.jpg" for n in range(len(vectors))], **columns})
    frame["vector"] = list(vectors.astype(np.float32))
    cbir_dist.build(frame, location, vector_column="vector", client=client, progress=False)
    return cbir_dist.open_index(location)


def test_ready_made_vectors_have_outliers_and_wrong_labels(tmp_path, client):
    random, labels = np.random.default_rng(0), np.arange(400) % 4
    vectors = np.eye(32)[labels] + 0.1 * random.standard_normal((400, 32))
    vectors[7], labels[9] = np.eye(32)[20], 3
    found = vector_index(tmp_path / "index", client, vectors, label=labels).audit("label")
    assert (found.unmeasured, listed(found, "outlier")[0]) == (0, ("7", "outlier"))
    first = next(row for row in found if row["issue"] == "mislabelled")
    assert (first["path"], first["suggested"]) == ("/9.jpg", "1")
    assert len(found) < 6
    with pytest.raises(UsageError, match="--thumbnails needs pixels"):
        cbir_dist.update(tmp_path / "index", thumbnails=True, client=client)


def test_labels_are_judged_alike_whatever_the_sizes_of_the_classes(tmp_path, client, caplog):
    random, kinds = np.random.default_rng(0), np.repeat([0, 1, 2], [570, 30, 600])
    vectors = (np.eye(32)[:3] + 3 * np.eye(32)[[5, 5, 6]])[kinds]
    vectors += 0.15 * random.standard_normal(vectors.shape)
    labels = np.array(["sound", "scratched", None])[kinds]
    labels[3], split = "scratched", random.choice(["train", "test"], len(kinds))
    index = vector_index(tmp_path / "index", client, vectors, label=labels, split=split)
    for where in ("label IS NOT NULL", None):
        assert listed(index.audit("label", where=where), "mislabelled") == [("3", "mislabelled")]
    assert "do not tell" not in caplog.text
    index.audit("split")
    assert "do not tell 'test', 'train' from the other classes" in caplog.text


def test_stopping_early_changes_no_outlier():
    points = Cosine().canonical(np.random.default_rng(0).standard_normal((1500, 8), np.float32))
    contents = np.arange(1500)
    distances = 1 - points @ points.T
    np.fill_diagonal(distances, np.inf)
    expected = np.sort(distances)[:, 9]
    limit = float(np.mean(np.sort(expected)[1400:1402]))
    scores = Reference(Cosine(), points, contents).scores(points, contents, limit)
    assert scores == pytest.approx(np.maximum(1 - limit / expected, 0), abs=1e-4)
