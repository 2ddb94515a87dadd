import shutil

import pytest

import cbir_dist
from cbir_dist.store.image_reader import ImageReader
from cbir_dist.web.pictures import Pictures
from tests.display.support import AWKWARD, IMAGES, MARKUP, data_of, shows
from tests.support import write_collection, write_image


def ranking(answer):
    return [(hit["rank"], hit["path"], hit["distance"]) for hit in answer["hits"]]


def ranking_of(hits):
    return [(hit.rank, hit.path, hit.distance) for hit in hits]


def test_an_upload_is_answered_like_a_query(awkward, site):
    file = awkward[0] / "red" / "003.jpg"
    answer = site.api("search", file.read_bytes(), k=7)
    assert ranking(answer) == ranking_of(cbir_dist.open_index(awkward[1]).query(file, k=7))
    assert shows(data_of(answer["query"]["preview"]), file)
    assert ranking(site.api("search", iter([file.read_bytes()]), k=7)) == ranking(answer)


def test_marks_refine_a_search_by_id(awkward, site):
    query, good, bad = (site.images()[name] for name in ("000.jpg", "002.jpg", "003.jpg"))
    answer = site.api("search", image=query["id"], like=good["id"], unlike=bad["id"])
    index = cbir_dist.open_index(awkward[1])
    hit, like, unlike = index.find([query["path"], good["path"], bad["path"]])
    expected = index.query(hit, like=like, unlike=unlike, exclude_self=True)
    assert ranking(answer) == ranking_of(expected)
    for image in (query, good, bad):
        del image["short_folder"]
    assert (answer["query"], answer["like"], answer["unlike"]) == (query, [good], [bad])


def test_every_image_is_served_by_its_id(site):
    images = site.images()
    assert len(images) == IMAGES
    assert set(AWKWARD.values()) <= images.keys()
    assert all(shows(site.thumbnail(image).body, image["path"]) for image in images.values())


def test_a_picture_is_decoded_once_and_sent_once(site):
    path, before = f"/api/images/{site.images()['004.jpg']['id']}/large", site.metrics()
    first = site.request(path)
    assert site.request(path).body == first.body
    assert site.request(path, headers={"If-None-Match": first.headers["ETag"]}).status == 304
    counts = [f"cbir_picture_cache_{name}_total" for name in ("misses", "hits")]
    assert [site.metrics()[name] - before[name] for name in counts] == [1, 2]


def test_the_picture_cache_keeps_to_its_budget_and_drops_the_least_recently_used(awkward):
    pictures, hits = Pictures(budget=10_000), cbir_dist.open_index(awkward[1]).find(range(20))
    for hit in hits:
        for wanted in (hit, hits[0]):
            assert shows(pictures.jpeg(wanted, 420, ImageReader()), wanted.path)
        assert 0 < pictures.size <= 10_000
    assert pictures.misses == 20
    pictures.jpeg(hits[1], 420, ImageReader())
    assert pictures.misses == 21


def test_duplicates_and_skipped_files_come_in_pages(site):
    whole = site.until("duplicates", lambda page: "files" in page)
    assert (whole["total"], whole["groups"]) == (4, 2)
    assert [(file["name"], file["keep"], file["kind"]) for file in whole["files"][2:]] == [
        ("001.jpg", True, "near"),
        ("again.jpg", False, "near"),
    ]
    assert [(file["reason"], file["copy_of"]) for file in whole["files"][:2]] == [
        ("best copy", None),
        ("same bytes", whole["files"][0]["folder"] + "/caf\\xe9.jpg"),
    ]
    assert shows(site.thumbnail(whole["files"][1]).body, whole["files"][1]["path"])
    assert site.api("duplicates", offset=1, limit=2)["files"] == whole["files"][1:3]
    assert site.api("duplicates", offset=99)["files"] == []
    pages = [site.api("skipped", offset=offset, limit=1)["files"] for offset in range(3)]
    names = [[file["name"] for file in page] for page in pages]
    assert names == [[f"{MARKUP}.png"], ["empty\\xff.jpg"], []]


@pytest.mark.parametrize(
    ("path", "body", "parameters", "status"),
    [
        ("/api/search", None, {}, 400),
        ("/api/search", b"", {}, 422),
        ("/api/search", b"no image", {}, 422),
        ("/api/search", b"x", {"k": 1001}, 400),
        ("/api/search", b"x", {"k": "²"}, 400),
        ("/api/search", b"x", {"k": b"\xff"}, 400),
        ("/api/search", b"x", {"where": "true"}, 400),
        ("/api/search", b"x", {"like": ["x"] * 201}, 400),
        ("/api/sample", None, {"seed": -1}, 400),
        ("/api/skipped", None, {"offset": "9" * 5000}, 400),
        ("/api/images/0/thumbnail", None, {}, 400),
        (f"/api/images/1-0-{'0' * 16}/thumbnail", None, {}, 410),
        (f"/api/images/1-999-{'0' * 16}/large", None, {}, 410),
        (f"/api/images/7-0-{'0' * 16}/large", None, {}, 410),
        ("/api/info", b"", {}, 405),
        ("/../routes.py", None, {}, 404),
    ],
)
def test_a_wrong_request_gets_one_line(site, path, body, parameters, status):
    answer = site.request(path, body, **parameters)
    assert answer.status == status
    assert len(answer.json["error"].splitlines()) == 1


def test_a_path_is_never_taken_for_an_id(site):
    image = site.images()["000.jpg"]
    assert site.request("/api/search", image=image["path"]).status == 400
    assert site.request("/api/search", image=image["id"], like=image["path"]).status == 400
    assert site.thumbnail({"id": image["path"].replace("/", "%2F")}).status == 400


def test_old_ids_keep_their_meaning_in_new_snapshots(changing, photos, update, tmp_path):
    old = changing.images()
    assert [changing.thumbnail(old[name]).status for name in ("002.jpg", "005.jpg")] == [200, 200]
    changing.until("duplicates", lambda page: page.get("total") == 0)
    (photos / "blue" / "002.jpg").unlink()
    write_image(photos / "blue" / "005.jpg", 500)
    assert changing.thumbnail(old["002.jpg"]).status == 503
    assert changing.thumbnail(old["005.jpg"]).status == 410
    shutil.copy(photos / "red" / "000.jpg", photos / "a.jpg")
    update(tmp_path / "index")
    changing.until("info", lambda info: info["snapshot"] == 2)

    new = changing.images()
    assert new.keys() == old.keys() - {"002.jpg"} | {"a.jpg"}
    assert shows(changing.thumbnail(old["000.jpg"]).body, old["000.jpg"]["path"])
    answer = changing.api("search", image=old["000.jpg"]["id"])
    assert (answer["query"]["id"], answer["hits"][0]["name"]) == (new["000.jpg"]["id"], "a.jpg")
    for name in ("002.jpg", "005.jpg"):
        assert changing.request("/api/search", image=old[name]["id"]).status == 410
    assert changing.until("duplicates", lambda page: "files" in page)["total"] == 2


def test_old_ids_name_nothing_in_another_index_at_the_same_place(changing, build, tmp_path):
    old = changing.images()["000.jpg"]
    shutil.rmtree(tmp_path / "index")
    assert "no index" in changing.until("info", lambda info: info["warning"])["warning"]
    build(write_collection(tmp_path / "others", 25, first_seed=50), tmp_path / "index")
    assert changing.until("info", lambda info: info["total"] == 25)["warning"] is None
    assert changing.thumbnail(old).status == 410
    assert changing.request("/api/search", image=old["id"]).status == 410
