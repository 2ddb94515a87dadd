"""Queries in words, through the JSON API and in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.api.colours import colours  # noqa: F401
from tests.display.support import MARKUP
from tests.web.serving import serving


@pytest.fixture(scope="module")
def words(colours, _cluster):  # noqa: F811
    with serving(colours[1], _cluster) as site:
        yield site


def test_the_json_api(words, colours):  # noqa: F811
    answer = words.api("search", text="blue 蓝", k=2)
    assert (answer["query"], answer["text"]) == (None, "blue 蓝")
    assert [hit["name"] for hit in answer["hits"]] == ["blue.png", "purple.png"]
    by_id = words.api("search", text="green", image=words.images()["red.png"]["id"])
    by_file = words.api("search", (colours[0] / "red.png").read_bytes(), text="green")
    assert by_id["hits"][0]["name"] == by_file["hits"][0]["name"] == "yellow.png"
    for wrong, message in [(" ", "or text"), (["red", "blue"], "one text"), ("a" * 6000, "6,000")]:
        refusal = words.request("/api/search", text=wrong)
        assert refusal.status == 400 and message in refusal.json["error"]


def test_the_search_box(words, page):
    text, box = f"red? #1 & {MARKUP}", page.get_by_role("searchbox")
    first = page.locator("#grid .name").first
    page.goto(words.link)
    box.fill(text)
    box.press("Enter")
    expect(page.locator("#heading")).to_have_text(f"Images that match “{text}”")
    expect(first).to_have_text("red.png")

    page.get_by_role("button", name="Bad").first.click()
    box.press("r")  # typing is no shortcut
    assert "unlike" not in page.url
    page.get_by_role("button", name="Refine").click()
    expect(page.locator("#grid .name")).to_have_count(6)
    page.reload()
    expect(box).to_have_value(text)
    expect(page.locator("#marks button")).to_have_count(1)

    page.get_by_role("link", name="Search from green.png").click()
    expect(box).to_have_value("")
    box.fill("red")
    page.get_by_label("together with this image").check()
    page.get_by_role("button", name="Find").click()
    expect(page.locator("#heading")).to_have_text("Similar images that match “red”")
    expect(first).to_have_text("yellow.png")
    page.get_by_label("together with this image").uncheck()
    box.press("Enter")
    expect(first).to_have_text("red.png")
    expect(page.locator("#query")).to_be_hidden()


def test_an_index_that_reads_no_text_says_how_to_add_that(site, page):
    page.goto(site.link)
    page.get_by_role("searchbox").fill("a red bus")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("--add-descriptor siglip")
    expect(page.get_by_role("searchbox")).to_have_value("a red bus")
