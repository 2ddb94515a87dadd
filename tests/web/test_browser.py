"""The page in real Chromium."""

import re
import shutil
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

import cbir_dist
from cbir_dist.web.guard import MAX_UPLOAD_BYTES
from tests.display.support import AWKWARD, IMAGES, MARKUP
from tests.s3 import free_port
from tests.support import encoded, picture, write_collection, write_image
from tests.web.serving import button, serving

GIVE_FILE = """([kind, bytes]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([new Uint8Array(bytes)], "<i>given.jpg"));
  const options = { bubbles: true, dataTransfer: transfer, clipboardData: transfer };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


def names(page):
    return page.locator("#grid .name")


def click_image(page, name):
    page.get_by_role("link", name=f"Search from {name}", exact=True).click()
    expect(page.locator("#query b")).to_have_text(name)


def hit_names(site, body=None, **parameters):
    return [hit["name"] for hit in site.api("search", body, k=60, **parameters)["hits"]]


def mark(page, name, kind):
    card = page.locator("#grid .card", has=page.get_by_text(name, exact=True))
    card.get_by_role("button", name=kind).click()


def expect_marks(page, **kinds):
    """The names of the images that are marked, as in `good=["001.jpg"]`."""
    titles = [f"Unmark {name}, marked {kind}" for kind, given in kinds.items() for name in given]
    for title in titles:
        expect(button(page, title)).to_be_visible()
    expect(page.locator("#marks button")).to_have_count(len(titles))


def go_to(page, site, name):
    page.goto(site.link)
    click_image(page, name)


def test_click_to_search_and_go_back(site, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(site.link)
    expect(names(page)).to_have_count(IMAGES)
    expect(page.locator("#grid img").first).to_have_js_property("naturalWidth", 64)
    for name in AWKWARD.values():
        click_image(page, name)
        expect(names(page)).to_have_text(hit_names(site, image=site.images()[name]["id"]))
    page.go_back()
    expect(page.locator("#query b")).to_have_text("caf\\xe9.jpg")
    assert all(url.startswith(site.url) for url in requests)


@pytest.mark.parametrize("way", ["pick", "drop", "paste"])
def test_search_by_a_file_and_refine(site, page, way):
    data = encoded(picture(7))
    page.goto(site.link)
    if way == "pick":
        with page.expect_file_chooser() as chooser:
            page.get_by_text("Choose an image").click()
        chooser.value.set_files({"name": "<i>given.jpg", "mimeType": "image/jpeg", "buffer": data})
    else:
        page.evaluate(GIVE_FILE, [way, list(data)])
    expect(page.locator("#query b")).to_have_text("<i>given.jpg")
    expect(names(page).first).to_have_text("007.jpg")
    page.get_by_role("button", name="Bad").first.click()
    page.get_by_role("button", name="Refine").click()
    refined = hit_names(site, data, unlike=site.images()["007.jpg"]["id"])
    expect(names(page)).to_have_text(refined)
    if way == "pick":
        mark(page, "004.jpg", "Good")
        page.reload()
        expect(names(page)).to_have_text(refined)
        expect_marks(page, good=["004.jpg"], bad=["007.jpg"])


def test_the_larger_view_starts_a_search(site, page):
    go_to(page, site, "000.jpg")
    mark(page, "003.jpg", "View larger")
    page.get_by_role("link", name="Search from it").click()
    expect(page.locator("#query b")).to_have_text("003.jpg")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_marks_outlast_a_reload_back_and_another_view(site, page):
    go_to(page, site, "000.jpg")
    mark(page, "003.jpg", "Good")
    mark(page, "004.jpg", "Bad")
    page.reload()
    expect_marks(page, good=["003.jpg"], bad=["004.jpg"])
    click_image(page, "006.jpg")
    expect_marks(page)
    page.go_back()
    expect_marks(page, good=["003.jpg"], bad=["004.jpg"])
    page.get_by_role("link", name="Skipped").click()
    page.get_by_role("link", name="Search", exact=True).click()
    expect_marks(page, good=["003.jpg"], bad=["004.jpg"])
    button(page, "Clear marks").click()
    expect_marks(page)


def test_enter_on_refine_leaves_the_focus_in_the_grid(site, page):
    go_to(page, site, "000.jpg")
    mark(page, "003.jpg", "Bad")
    button(page, "Refine").press("Enter")
    expect(page.locator("#status")).to_contain_text("refined by 1 mark")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#grid a").nth(1)).to_be_focused()


def test_on_a_phone_results_and_refine_are_in_view_and_a_tick_comes_off(site, browser):
    phone = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
    with browser.new_context(**phone) as context:
        page = context.new_page()
        go_to(page, site, "000.jpg")
        expect(page.locator("#grid a").first).to_be_in_viewport(ratio=1)
        expect(button(page, "Refine")).to_be_in_viewport(ratio=1)
        tick, green = button(page, "Good").last, "rgb(20, 131, 74)"
        tick.tap()
        expect(tick).to_have_css("background-color", green)
        expect(button(page, "Refine")).to_be_in_viewport(ratio=1)
        tick.tap()
        expect(tick).not_to_have_css("background-color", green)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_dropped_folder_is_answered_by_asking_for_an_image(awkward, site, page):
    page.goto(site.link)
    expect(names(page)).to_have_count(IMAGES)
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(awkward[0])], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "dragOver", "dragOver", "drop"):  # as a hand moves
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 300, "data": data})
    expect(page.get_by_role("alert")).to_contain_text("That is a folder")


def test_refine_and_duplicates_work_once_the_server_is_back(awkward, client, page):
    port, alert = free_port(), page.get_by_role("alert")
    with serving(awkward[1], client, port=port) as site:
        go_to(page, site, "000.jpg")
        mark(page, "003.jpg", "Bad")
    button(page, "Refine").click()
    expect(alert).to_contain_text("does not answer")
    with serving(awkward[1], client, port=port):
        button(page, "Refine").click()
        expect(page.locator("#status")).to_contain_text("refined by 1 mark")
        expect(page.locator("#grid img").first).to_have_js_property("naturalWidth", 64)
    page.get_by_role("link", name="Duplicates").click()
    expect(alert).to_contain_text("does not answer")
    with serving(awkward[1], client, port=port):
        expect(page.locator(".group .card")).to_have_count(4)
        expect(alert).to_be_hidden()


def test_the_keyboard_is_enough(site, page):
    query = site.images()["000.jpg"]["id"]
    hits = site.api("search", image=query)["hits"]
    page.goto(site.link)
    expect(names(page)).to_have_count(IMAGES)
    page.goto("about:blank")  # a bookmark holds no token
    page.goto(f"{site.url}#search?image={query}")
    page.locator("#grid a").first.focus()
    for key in ("ArrowRight", "g", "ArrowDown", "ArrowUp", "ArrowLeft", "b", "v"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text(hits[0]["name"])
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    refined = hit_names(site, image=query, like=hits[1]["id"], unlike=hits[0]["id"])
    expect(names(page)).to_have_text(refined)
    page.keyboard.press("Enter")
    expect(page.locator("#query b")).to_have_text(refined[0])
    expect(page.locator("#marks button")).to_have_count(0)


def test_unusable_files_are_explained(site, page, tmp_path):
    file = tmp_path / "file.jpg"
    page.goto(site.link)
    for size, message in [(9, "Cannot use that file"), (MAX_UPLOAD_BYTES + 1, "limit is 64 MB")]:
        with file.open("wb") as opened:
            opened.truncate(size)
        page.set_input_files("#file", file)
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.goto("about:blank")
    page.goto(f"{site.url}#search?upload=1")
    expect(page.get_by_role("alert")).to_contain_text("choose it again")
    expect(names(page)).to_have_count(IMAGES)


def test_duplicates_and_skipped_files(site, page):
    page.goto(site.link)
    page.get_by_role("link", name="Skipped").click()
    expect(page.locator("td:first-child")).to_contain_text([f"{MARKUP}.png", "empty\\xff.jpg"])
    page.get_by_role("link", name="Duplicates").click()
    expect(page.locator(".group .badge")).to_have_text(["keep", "exact copy", "keep", "near copy"])
    reasons = ["best copy", "same bytes: caf\\xe9.jpg", "best copy", "same picture: 001.jpg"]
    expect(page.locator(".group .reason")).to_have_text(reasons, use_inner_text=True)
    click_image(page, "again.jpg")
    expect(names(page).first).to_have_text("001.jpg")


@pytest.mark.usefixtures("quick_polling")
def test_an_open_page_follows_the_index(changing, photos, update, page, tmp_path):
    (photos / "red" / "003.jpg").unlink()
    page.goto(changing.link)
    click_image(page, "000.jpg")
    expect(page.locator(".missing")).to_have_count(1)
    mark(page, "006.jpg", "Bad")
    write_collection(photos, 5, first_seed=200)
    for number in range(110):
        shutil.copy(
            photos / "red" / f"00{9 * (number > 104)}.jpg", photos / f"copy-{number:03d}.jpg"
        )
        (photos / f"empty-{number:03d}.jpg").touch()
    update(tmp_path / "index")
    expect(button(page, "Show the latest")).to_be_visible()
    expect(page.locator("#summary")).to_contain_text("snapshot 1")
    button(page, "Show the latest").click()
    expect(names(page).first).to_have_text("copy-000.jpg")
    expect(page.locator("#query b")).to_have_text("000.jpg")
    expect(page.locator("#summary")).to_contain_text("snapshot 2")
    expect_marks(page, bad=["006.jpg"])

    # A notice leaves "Show more" free, and once dismissed it stays away.
    more, notice = button(page, "Show more"), page.locator("#newer")
    write_image(photos / "new.jpg", 300)
    update(tmp_path / "index")
    expect(notice).to_be_visible()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert more.bounding_box()["y"] + more.bounding_box()["height"] <= notice.bounding_box()["y"]
    button(notice, "Dismiss").click()
    with page.expect_request_finished(lambda request: "api/info" in request.url):
        pass
    page.get_by_role("button", name="Good").first.click()
    assert notice.is_hidden()
    more.click()
    expect(names(page)).to_have_count(120)
    expect(page.locator("#grid [data-mark=like]")).to_have_count(1)

    # The first page of duplicates runs on to the end of its group.
    lists = [("Skipped", "tbody tr", 100, 110), ("Duplicates", ".group .card", 106, 112)]
    for view, items, first, total in lists:
        page.get_by_role("link", name=view).click()
        expect(page.locator(items)).to_have_count(first)
        more.click()
        expect(page.locator(items)).to_have_count(total)
        expect(more).to_be_hidden()

    # Back returns to the same place in the list.
    last = page.locator(".group .card > a").last
    last.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    last.click()
    expect(page.locator("#query b")).to_have_text(re.compile("009|copy-109"))
    assert page.evaluate("scrollY") == 0 < place
    page.go_back()
    expect(last).to_be_focused()
    assert page.evaluate("scrollY") == place


@pytest.mark.usefixtures("quick_polling")
def test_a_bookmark_outlasts_vacuum_moves_and_deletions(changing, photos, update, client, page):
    index, note = photos.parent / "index", page.locator("#note")

    def reload_after_update():
        update(index)
        cbir_dist.vacuum(index, keep_days=0, client=client)
        oldest, *_, snapshot = (row["snapshot"] for row in cbir_dist.open_index(index).history())
        assert oldest > 1
        changing.until("info", lambda info: info["snapshot"] == snapshot)
        page.goto("about:blank")
        page.goto(bookmark)
        expect(page.locator("#summary")).to_contain_text(f"snapshot {snapshot}")

    go_to(page, changing, "000.jpg")
    for name, kind in [("003.jpg", "Good"), ("006.jpg", "Good"), ("004.jpg", "Bad")]:
        mark(page, name, kind)
    button(page, "Refine").click()
    expect(page.locator("#status")).to_contain_text("refined by 3 marks")
    bookmark = page.url

    for number in (2, 5):  # and a copy, which must not be taken for the query
        (photos / "blue" / f"00{number}.jpg").unlink()
    shutil.copy(photos / "red" / "000.jpg", photos / "a.jpg")
    reload_after_update()
    expect_marks(page, good=["003.jpg", "006.jpg"], bad=["004.jpg"])
    expect(page.locator("#query b")).to_have_text("000.jpg")
    expect(note).to_be_hidden()

    (photos / "a.jpg").unlink()
    (photos / "red" / "003.jpg").unlink()
    (photos / "red" / "000.jpg").rename(photos / "moved.jpg")
    reload_after_update()
    expect_marks(page, good=["006.jpg"], bad=["004.jpg"])
    expect(note).to_contain_text(f"is now {photos}/moved.jpg. Left out")
    expect(note).to_contain_text("1 marked image")

    (photos / "moved.jpg").unlink()
    reload_after_update()
    expect(page.locator("#query b")).to_have_text("006.jpg")
    expect(note).to_contain_text("searches by the first image marked good")


@pytest.mark.usefixtures("quick_polling")
def test_an_index_rebuilt_in_place_is_noticed(changing, build, page, tmp_path):
    go_to(page, changing, "000.jpg")
    build(write_collection(tmp_path / "others", 25, first_seed=50), tmp_path / "new")
    (tmp_path / "index").rename(tmp_path / "old")
    (tmp_path / "new").rename(tmp_path / "index")
    button(page, "Show the latest").click()
    expect(page.get_by_role("alert")).to_contain_text("left the index")
    expect(names(page)).to_have_count(25)
    expect(page.locator("#summary")).to_contain_text("25 images")


def test_copies_are_told_apart_and_missing_and_unread_files_are_shown(
    photos, build, client, page, tmp_path
):
    long = "A holiday by the sea with the whole family"
    for year, name in [(2019, long), (2020, long), (2020, f"{long} (1)")]:
        write_image(photos / f"backup-{year}/home/me/Pictures/trip/day1/{name}.jpeg", 77)
    (photos / "link.jpg").symlink_to("nowhere.jpg")
    (photos / "IMG_1.CR2").write_bytes(b"raw")
    build(photos, tmp_path / "index", thumbnails=True)
    is_cut = "all => all.some(element => element.scrollWidth > element.clientWidth)"
    with serving(tmp_path / "index", client) as site:
        page.goto(site.link)
        page.get_by_role("link", name="Skipped 1").click()
        expect(page.locator("td")).to_contain_text(["link.jpg", "not read"])
        expect(page.locator("#skipped [role=status]")).to_contain_text("by rule: 1 .cr2.")

        page.get_by_role("link", name="Duplicates").click()
        folders = [f"…/backup-{year}/…/trip/day1" for year in (2019, 2020, 2020)]
        expect(page.locator(".group .detail")).to_have_text(folders)
        assert not page.locator(".group figcaption *").evaluate_all(is_cut)
        expect(page.locator(".keep img")).to_have_js_property("naturalWidth", 64)
        (photos / f"backup-2019/home/me/Pictures/trip/day1/{long}.jpeg").unlink()
        page.reload()
        badges = ["missing or changed", "exact copy", "exact copy"]
        expect(page.locator(".group .badge")).to_have_text(badges)
        page.locator(".group .card > a").first.click()  # elsewhere, its stored thumbnail shows
        expect(page.locator("#query img")).to_have_js_property("naturalWidth", 64)


def test_a_token_is_typed(site, page):
    page.goto(site.url)
    page.get_by_label("Token").fill("wröng")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
    expect(names(page)).to_have_count(0)
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.locator("#grid img").first).to_have_js_property("naturalWidth", 64)


def test_the_token_reaches_no_url_and_no_other_port(awkward, site, client, page):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(site.link)
    expect(page.locator("#grid img").first).to_have_js_property("naturalWidth", 64)
    assert not [url for url in (page.url, *(r.url for r in requests)) if site.token in unquote(url)]
    assert page.context.cookies() == []

    with serving(awkward[1], client, token=None) as neighbour:
        requests.clear()
        page.goto(neighbour.url)
        expect(page.locator("#grid img").first).to_have_js_property("naturalWidth", 64)
        assert not [r for r in requests if site.token in str(r.all_headers())]
        assert page.evaluate("localStorage.length") == 0
