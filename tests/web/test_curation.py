"""The Clusters and Audit views, and the CSV of a selection."""

import csv
import io
import json
import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

import cbir_dist
from tests.deploy.support import ROOT
from tests.s3 import free_port
from tests.support import CLASSES, picture, write_image
from tests.web.serving import button, serving

COUNT = 120
OLDER = ROOT / "tests/store/format1"


@pytest.fixture(scope="module")
def folder(_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("curated")
    paths = [write_image(folder / f"{n:03d}.jpg", n) for n in range(COUNT)]
    labels = [CLASSES[n % 3] for n in range(COUNT)]
    labels[9] = "blue"
    picture(10, (12, 9)).point(lambda value: value // 16).save(paths[10])
    rows = {"path": map(str, paths), "colour": labels, "note": '=1+1, "x"', "price": range(COUNT)}
    options = {"descriptor": "fusion", "client": _cluster, "progress": False}
    cbir_dist.build(pd.DataFrame(rows), folder / "index", **options)
    return folder


@pytest.fixture(scope="module")
def curated(folder, _cluster):
    with serving(folder / "index", _cluster, filterable=["colour", "price"]) as site:
        yield site


def ready(site, name, **parameters):
    return site.until(name, lambda page: "files" in page, **parameters)


def open_view(page, site, name):
    page.goto(site.link)
    page.get_by_role("link", name=name).click()
    return page.locator(f"#{name.lower()}")


def download(page):
    with page.expect_download() as started:
        button(page, "Download CSV").click()
    text = started.value.path().read_text(encoding="utf-8")
    return list(csv.DictReader(io.StringIO(text)))


def names(rows):
    return [row["path"].rpartition("/")[2] for row in rows]


def test_pages_and_a_selection_hold_the_rows_of_the_python_call(awkward, site, client):
    rows = cbir_dist.open_index(awkward[1], client=client).clusters(2).records()
    page = ready(site, "clusters", k=2, limit=1000)
    found = [(file["path"], file["cluster"], file["distance"]) for file in page["files"]]
    assert found == [(row["path"], row["cluster"], row["distance"]) for row in rows]
    second = [file for file in page["files"] if file["group"] == 2]
    starts = ready(site, "clusters", k=2, per_group=3, offset=2)
    assert (starts["total"], starts["rows"], starts["groups"]) == (6, len(rows), 2)
    assert names(starts["files"]) == names([page["files"][2], *second[:3]])
    assert names(ready(site, "clusters", k=2, group=2, offset=1)["files"]) == names(second[1:])

    def selected(**selection):
        answer = site.request(
            "/api/clusters/csv", json.dumps({"run": page["run"]} | selection), k=2
        )
        return [row["path"] for row in csv.DictReader(io.StringIO(os.fsdecode(answer.body)))]

    every = [file["row"] for file in page["files"]]
    assert selected(add=every) == selected(groups=[1, 2]) == [row["path"] for row in rows]
    expected = [file["path"] for file in (page["files"][0], *second[:-1])]
    assert selected(groups=[2], add=every[:1], remove=every[-1:]) == expected
    assert selected() == []


def test_a_download_is_what_the_command_prints(curated, folder, cbir):
    run = ready(curated, "clusters", k=1)["run"]
    answer = curated.request("/api/clusters/csv", json.dumps({"run": run, "groups": [1]}), k=1)
    printed = cbir("clusters", folder / "index", "-k", 1, "--csv").out
    assert answer.body.decode().splitlines() == printed.splitlines()
    assert printed.count('''"'=1+1, ""x"""''') == COUNT


@pytest.mark.parametrize(
    ("path", "body", "parameters", "status", "message"),
    [
        ("clusters", None, {"k": 10_001}, 400, "from 1 to 10,000"),
        ("clusters", None, {"label": "colour"}, 400, "no parameter 'label'"),
        ("clusters", None, {"filter": '{"note": "x"}'}, 400, "not a filterable column"),
        ("duplicates", None, {"filter": '{"price": -1}'}, 400, 'passes the filter {"price": -1}'),
        ("clusters/csv", b"[]", {}, 400, "Cannot read the selection"),
        ("clusters/csv", b'{"run": "", "add": [[1, "\xff"]]}', {}, 400, "Cannot read"),
        ("clusters/csv", b'{"run": "older"}', {"k": 1}, 410, "index has changed"),
    ],
)
def test_a_wrong_request_says_what_is_wrong(curated, path, body, parameters, status, message):
    while (answer := curated.request(f"/api/{path}", body, **parameters)).status == 202:
        pass
    assert answer.status == status and message in answer.json["error"]


def test_every_control_of_the_clusters(curated, page):
    view = open_view(page, curated, "Clusters")
    cards, count = view.locator(".card"), view.locator(".selection [role=status]")
    expect(view).to_contain_text(f"{COUNT} images in 8 clusters")
    page.get_by_label("Number of clusters").fill("1")
    button(view, "Cluster").click()
    order = names(ready(curated, "clusters", k=1, limit=COUNT)["files"])
    expect(cards.locator(".name")).to_have_text(order[:12])
    expect(button(view, "Download CSV")).to_be_disabled()

    button(cards.nth(1), "Select").click()
    button(cards.nth(3), "Select").click(modifiers=["Shift"])
    cards.locator("a").nth(5).focus()
    for key in ("ArrowRight", "s"):
        page.keyboard.press(key)
    page.reload()
    expect(count).to_have_text("4 selected")
    expect(view.locator(".selected .name")).to_have_text([*order[1:4], order[6]])
    assert names(download(page)) == [*order[1:4], order[6]]

    view.get_by_role("link", name="Show all").click()
    expect(cards).to_have_count(100)
    button(view, "Select all").click()
    button(cards.first, "Select").click()
    expect(count).to_have_text(f"{COUNT - 1} selected")
    assert names(download(page)) == order[1:]  # those that were never shown too
    button(view, "Show more").click()
    expect(view.locator(".selected")).to_have_count(COUNT - 1)
    page.keyboard.press("Enter")
    expect(page.locator("#query b")).to_have_text(order[100])
    page.go_back()
    expect(cards.locator("a").nth(100)).to_be_focused()
    button(view, "Select none").click()
    expect(view.locator(".selected")).to_have_count(0)
    button(cards.first, "Select").click()
    view.get_by_role("link", name="All clusters").click()
    expect(count).to_have_text("1 selected")
    button(view, "Clear").click()
    expect(view.locator(".selected")).to_have_count(0)

    view.locator("summary").click()
    page.get_by_label("price to").fill("-1")
    button(view, "Apply").click()
    expect(view).to_contain_text("No image passes the filter")
    page.get_by_label("price to").fill("2")
    page.keyboard.press("Enter")
    expect(cards).to_have_count(3)
    button(view, "Select all").click()
    assert sorted(names(download(page))) == ["000.jpg", "001.jpg", "002.jpg"]
    button(view, "Clear filters").click()
    expect(cards).to_have_count(12)


def test_the_audit_selects_by_issue_and_suggests_a_label(curated, page):
    view = open_view(page, curated, "Audit")
    dark, tiny, wrong = (
        view.locator(f".panel[data-group={issue}]") for issue in ("dark", "tiny", "mislabelled")
    )
    expect(tiny.locator(".name")).to_have_text(["010.jpg"])
    expect(page.locator("#unmeasured")).to_be_hidden()
    page.get_by_label("Labels").select_option("colour")
    button(view, "Check").click()
    expect(wrong.locator(".card", has_text="009.jpg")).to_contain_text("blue → red")
    button(dark, "Select").click()
    button(wrong.locator(".card", has_text="009.jpg"), "Select").click()
    expect(tiny.locator(".selected")).to_have_count(0)
    rows = download(page)
    assert names(rows) == ["010.jpg", "009.jpg"]
    assert [(row["issue"], row["suggested"]) for row in rows] == [
        ("dark", ""),
        ("mislabelled", "red"),
    ]

    # In a later snapshot, an issue keeps its name and a row is found by its path.
    old = {
        "run": "older",
        "groups": ["tiny", "gone"],
        "add": [["dark", rows[0]["path"]], ["dark", "x"]],
    }
    kept = curated.api("audit/selection", json.dumps(old), label="colour")
    assert (kept["groups"], kept["add"]) == ([["tiny", 1]], old["add"][:1])


def test_the_audit_of_an_older_index_names_the_update(page):
    with serving(OLDER, None) as site:
        expect(open_view(page, site, "Audit").get_by_text("update INDEX --quality")).to_be_visible()


@pytest.mark.usefixtures("quick_polling")
def test_a_selection_outlasts_a_restart_and_an_update(photos, build, update, client, page):
    index, port = photos.parent / "index", free_port()
    build(photos, index)
    with serving(index, client, port=port) as site:
        view = open_view(page, site, "Clusters")
        first, cards = view.locator(".panel").first, view.locator(".card")
        for place in (0, 1):
            button(cards.nth(place), "Select").click()
        chosen = cards.locator(".name").all_inner_texts()[:2]
    with page.expect_download() as started:
        button(view, "Download CSV").click()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        with serving(index, client, port=port):
            assert len(started.value.path().read_text().splitlines()) == 3
    with serving(index, client, port=port):
        button(view.locator(".panel").last, "Select all").click()
        next(photos.rglob(chosen[0])).unlink()
        shutil.copy(next(photos.rglob(chosen[1])), photos / "copy.jpg")
        update(index)
        button(page, "Show the latest").click()
        expect(page.locator("#note")).to_contain_text("to 1.")
        expect(first).to_be_visible()
        assert names(download(page)) == chosen[1:]


def test_on_a_phone_the_download_stays_in_view(curated, browser):
    phone = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
    with browser.new_context(**phone) as context:
        page = context.new_page()
        view = open_view(page, curated, "Clusters")
        expect(view.locator(".card > a").first).to_be_in_viewport(ratio=1)
        button(view, "Select").last.tap()
        expect(button(view, "Download CSV")).to_be_in_viewport(ratio=1)
        assert len(download(page)) == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
