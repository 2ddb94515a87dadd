import io
import math
import os

import numpy as np
import pytest
from PIL import Image

import cbir_dist
from cbir_dist.errors import BadImageError, SourceError, UsageError
from tests.support import encoded, picture, write_collection, write_image


@pytest.fixture
def index(photos, tmp_path, build):
    build(photos, tmp_path / "index", partition_size=10)
    return cbir_dist.open_index(tmp_path / "index")


def test_every_form_of_query_finds_the_same(index, photos, bucket):
    file = photos / "green/004.jpg"
    bucket.put("q[1].jpg", file.read_bytes())
    index = cbir_dist.open_index(index.location, storage_options=bucket.options)
    (found,) = index.find(file)
    forms = [file, str(file), file.as_uri(), f"{bucket.url}/q[1].jpg", file.read_bytes()]
    forms += [io.BytesIO(file.read_bytes()), Image.open(file), np.asarray(Image.open(file))]
    forms += [found, found.id]
    hits = index.query(forms, k=3)
    assert hits[0].path == str(file)
    assert hits[0].distance == 0
    assert [(h.rank, h.path, h.distance) for h in hits] == [
        (h.rank, h.path, h.distance) for h in hits[:3]
    ] * len(forms)
    assert [hit.query for hit in hits[::3]][:6] == [*map(str, forms[:4]), 4, 5]


def test_an_indexed_image_is_not_read_again(index, photos):
    file = photos / "red/003.jpg"
    expected = index.query(file).paths
    file.unlink()
    assert index.query(index.find(file)).paths == expected
    assert index.query(index.find(file), 11, exclude_self=True).paths == expected[1:]
    with pytest.raises(UsageError, match="not in the index"):
        index.find(photos / "red/none.jpg")
    for wrong in (-1, 24):
        with pytest.raises(UsageError, match="has no image"):
            index.query(wrong)


def test_by_region_and_by_vector(index, photos):
    canvas = Image.new("RGB", (200, 100), "black")
    canvas.paste(Image.open(photos / "blue/005.jpg"), (100, 20))
    (hit,) = index.query(encoded(canvas, "PNG"), 1, region=(100, 20, 164, 68))
    assert (hit.path, hit.distance) == (str(photos / "blue/005.jpg"), 0)
    assert index.search(index.embed(picture(77))).paths == index.query(picture(77)).paths


def test_max_distance_is_inclusive(index):
    hits = index.query(picture(77))
    assert index.query(picture(77), max_distance=hits[4].distance).paths == hits.paths[:5]
    assert len(none := index.query(picture(77), max_distance=0)) == 0
    assert list(none.to_pandas().columns[:4]) == ["query", "rank", "path", "distance"]


@pytest.mark.parametrize("descriptor", ["cdh", "hcs-4", "fusion"])
def test_feedback_moves_the_query(photos, tmp_path, build, descriptor):
    build(photos, tmp_path / "index", descriptor=descriptor)
    index = cbir_dist.open_index(tmp_path / "index")

    def mean_rank(colour, **marks):
        return np.mean([h.rank for h in index.query(picture(0), 24, **marks) if colour in h.path])

    greens, reds = ([picture(seed + 3 * i) for i in range(3)] for seed in (100, 102))
    assert mean_rank("/green/", like=greens) < mean_rank("/green/")
    pushed = mean_rank("/red/", like=greens, unlike=reds)
    assert pushed > mean_rank("/red/", like=greens)
    first = index.query(picture(0))
    again = index.query(picture(0), unlike=first[:2])
    assert len(again) == 12
    assert not set(first.paths[:2]) & set(again.paths)


def test_expansion_is_a_search_from_the_mean_of_the_first_results(index):
    from cbir_dist.search.feedback import EXPANSION_RESULTS

    first = index.query(picture(77), EXPANSION_RESULTS)
    mean = np.vstack([index.embed(picture(77)), index.embed(first)]).mean(axis=0)
    expected, expanded = index.search(mean), index.query(picture(77), expand=True)
    assert [h.distance for h in expanded] == pytest.approx([h.distance for h in expected], 1e-4)


def test_batches_larger_than_one_call(index):
    vectors = index.vectors().compute(scheduler="sync")
    hits = index.search(np.tile(vectors, (100, 1)), k=1).to_pandas()
    assert hits["query"].tolist() == list(range(2400))
    assert hits["path"].tolist() == index.images().compute(scheduler="sync")["path"].tolist() * 100
    assert len(index.query([])) == len(index.query([]).to_pandas()) == 0


def test_a_bad_query_names_the_file(index, photos, tmp_path):
    (bad := tmp_path / "bad.jpg").write_text("hello")
    with pytest.raises(BadImageError, match=r"bad\.jpg: not an image"):
        index.query(bad)
    with pytest.raises(SourceError, match=r"missing\.jpg"):
        index.query(tmp_path / "missing.jpg")
    hits = index.query([bad, photos / "red/000.jpg"], 1, skip_bad=True)
    assert list(hits.failed) == [str(bad)]
    assert [(hit.query, hit.path) for hit in hits] == [(str(photos / "red/000.jpg"),) * 2]


def test_wrong_arguments(index):
    image = picture(0)
    for options in ({"k": 0}, {"k": 1.5}, {"max_distance": float("nan")}):
        with pytest.raises(UsageError):
            index.query(image, **options)
    for no_image in (None, index.embed(image)[0]):
        with pytest.raises(UsageError):
            index.query(no_image)
    for no_vectors in (np.zeros((2, 3)), "cat.jpg", index.embed(image) * np.nan):
        with pytest.raises(UsageError):
            index.search(no_vectors)


def test_a_handle_stays_on_its_snapshot_until_refreshed(index, photos, update):
    new = write_image(photos / "new.jpg", 77)
    update(index.location)
    assert (index.snapshot, len(index)) == (1, 24)
    assert str(new) not in index.query(new).paths
    assert index.refresh().query(new).paths[0] == str(new)
    assert len(cbir_dist.open_index(index.location, snapshot=1)) == 24


def test_names_that_are_not_utf8_can_be_opened(tmp_path, build):
    odd = write_image(tmp_path / os.fsdecode(b"caf\xe9/\xff.jpg"), 1)
    build(odd.parent, tmp_path / os.fsdecode(b"\xfe"))
    hits = cbir_dist.open_index(tmp_path / os.fsdecode(b"\xfe")).query(odd)
    assert hits.paths == hits.to_pandas()["path"].tolist() == [str(odd)]
    assert hits.to_arrow()["path"][0].as_py().endswith(r"caf\xe9/\xff.jpg")


@pytest.mark.parametrize("descriptor", ["cdh", "hcs-2", "hcs-3", "fusion"])
@pytest.mark.parametrize("kind", [1, 2, 20, "flat", "dots", "identical"])
def test_small_and_odd_collections(tmp_path, build, descriptor, kind):
    folder = tmp_path / "photos"
    folder.mkdir()
    if isinstance(kind, int):
        write_collection(folder, kind)
    elif kind == "identical":
        [write_image(folder / f"{i}.jpg", 0) for i in range(3)]
    else:
        for colour in ("black", "white", "red", "blue"):
            Image.new("RGB", (1, 1) if kind == "dots" else (40, 30), colour).save(
                folder / f"{colour}.png"
            )
    files = sorted(str(path) for path in folder.rglob("*.*"))
    assert build(folder, tmp_path / "index", descriptor=descriptor).total == len(files)
    index = cbir_dist.open_index(tmp_path / "index")
    firsts = index.query(files, k=1)
    assert firsts.paths == (files[:1] * 3 if kind == "identical" else files)
    assert all(hit.distance == 0 for hit in firsts)
    unlike = index.query(picture(502), k=100)
    assert len(unlike) == len(files)
    assert all(0 < hit.distance < math.inf for hit in unlike)


@pytest.mark.parametrize(("source", "typed"), [("link", "photos"), ("photos", "link")])
def test_paths_through_a_symbolic_link_name_the_same_images(photos, tmp_path, build, source, typed):
    (tmp_path / "link").symlink_to(photos)
    build(tmp_path / source, tmp_path / "index")
    index, folder = cbir_dist.open_index(tmp_path / "index"), tmp_path / typed
    file, recorded = folder / "red/003.jpg", str(tmp_path / source / "red/003.jpg")
    assert index.find(file).paths == [recorded]
    assert index.query(file, exclude_self=True, k=11).paths == index.query(file).paths[1:]
    assert recorded not in index.query(picture(3), unlike=file, k=24).paths
    assert len(index.query(file, 24, under=folder)) == 24
    assert len(index.query(file, 24, under=folder / "red")) == 8
    labels = {path: path.parent.name for path in folder.glob("*/*")}
    assert index.evaluate(labels) == index.evaluate("folder")


def test_mistaken_queries_are_named(index, photos):
    file = photos / "red/003.jpg"
    hits = index.query(file, like=None, unlike=None)
    assert index.find(hits).paths == hits.paths
    with pytest.raises(BadImageError, match="image at position 1: not an image"):
        index.query([file, b"text"])
    with pytest.raises(UsageError, match="column of paths"):
        index.query(hits.to_pandas())
    for mask in ([True, False], np.array([True, False])):
        for call in (index.find, index.query, lambda images: index.query(file, like=images)):
            with pytest.raises(UsageError, match="True and False"):
                call(mask)
    for call in (index.find, index.read):
        with pytest.raises(UsageError, match="float names no indexed image"):
            call(3.0)
    region = {"k": 3, "region": (0, 0, 30, 20)}
    assert index.query(hits[0].id, **region).records() == index.query(file, **region).records()
    with file.open() as text, pytest.raises(UsageError, match='"rb"'):
        index.query(text)
