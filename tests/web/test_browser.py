"""The page in real Chromium."""

import shutil
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from cbir_dist.web.guard import MAX_UPLOAD_BYTES
from tests.display.support import AWKWARD, IMAGES, MARKUP
from tests.support import encoded, picture, write_collection
from tests.web.serving import serving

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
    expect(names(page)).to_have_text(hit_names(site, data, unlike=site.images()["007.jpg"]["id"]))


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
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("choose it again")
    expect(names(page)).to_have_count(IMAGES)


def test_duplicates_and_skipped_files(site, page):
    page.goto(site.link)
    page.get_by_role("link", name="Skipped").click()
    expect(page.locator("td:first-child")).to_contain_text([f"{MARKUP}.png", "empty\\xff.jpg"])
    page.get_by_role("link", name="Duplicates").click()
    expect(page.locator(".group .badge")).to_have_text(["keep", "exact copy", "keep", "near copy"])
    click_image(page, "again.jpg")
    expect(names(page).first).to_have_text("001.jpg")


def test_an_open_page_follows_the_index(changing, photos, update, page, tmp_path):
    (photos / "red" / "003.jpg").unlink()
    page.goto(changing.link)
    click_image(page, "000.jpg")
    expect(page.locator(".missing")).to_have_count(1)
    write_collection(photos, 5, first_seed=200)
    for number in range(110):
        shutil.copy(photos / "red" / "000.jpg", photos / f"copy-{number:03d}.jpg")
        (photos / f"empty-{number:03d}.jpg").touch()
    update(tmp_path / "index")
    page.get_by_role("button", name="Show the latest").click()
    expect(names(page).first).to_have_text("copy-000.jpg")
    expect(page.locator("#query b")).to_have_text("000.jpg")

    more = page.get_by_role("button", name="Show more")
    page.get_by_role("button", name="Good").first.click()
    more.click()
    expect(names(page)).to_have_count(120)
    expect(page.locator("#grid [data-mark=like]")).to_have_count(1)
    for view, items, total in [("Duplicates", ".group .card", 111), ("Skipped", "tbody tr", 110)]:
        page.get_by_role("link", name=view).click()
        expect(page.locator(items)).to_have_count(100)
        more.click()
        expect(page.locator(items)).to_have_count(total)
        expect(more).to_be_hidden()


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
