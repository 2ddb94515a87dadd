import cbir_dist
from tests.display.support import AWKWARD, IMAGES
from tests.support import picture, write_image

DRAWN = "images => images.filter(image => image.naturalWidth > 0).length"
LOOKS = "elements => elements.map(e => [...e.computedStyleMap()].join())"


def test_a_page_needs_nothing_else_and_keeps_names_as_text(awkward, cbir, page, tmp_path):
    photos, index = awkward
    file, requests = tmp_path / "hits.html", []
    assert cbir("query", index, photos / "red/000.jpg", "-k", 99, "--html", file).status == 0
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert page.locator("img").evaluate_all(DRAWN) == page.locator("img").count() == IMAGES + 1
    assert set(AWKWARD.values()) <= set(page.locator(".cbir-line").all_inner_texts())
    assert requests == [file.as_uri()]


def test_a_page_tells_copies_apart_and_marks_one_that_was_replaced(build, cbir, page, photos):
    long, file = "A holiday by the sea with the whole family", photos.parent / "copies.html"
    for year, name in [(2019, long), (2020, long), (2020, f"{long} (1)")]:
        last = write_image(photos / f"backup-{year}/home/me/Pictures/trip/day1/{name}.jpeg", 77)
    build(photos, photos.parent / "index")
    write_image(last, 78)
    assert cbir("duplicates", photos.parent / "index", "--html", file).status == 0
    page.goto(file.as_uri())
    cards = page.locator(".cbir-card")
    assert sorted(cards.locator("b").all_inner_texts()) == ["changed", "exact copy", "keep"]
    assert cards.filter(has_text="(1).jpeg").locator("b").inner_text() == "changed"
    assert cards.filter(has_text="…/backup-2020/…/trip/day1").count() == 2
    assert not cards.locator("div").evaluate_all("a => a.some(e => e.scrollWidth > e.clientWidth)")


def test_a_gallery_keeps_its_rows_without_its_style_sheet(awkward, page):
    """An untrusted notebook removes it."""
    page.set_content(cbir_dist.open_index(awkward[1]).query(0)._repr_html_())
    page.evaluate("document.querySelector('style').remove()")
    tops = page.locator(".cbir-card").evaluate_all("all => all.map(card => card.offsetTop)")
    assert len(tops) == 13 and len(set(tops)) <= 3
    page.set_content(cbir_dist.open_index(awkward[1]).query(picture(0, (16, 400)))._repr_html_())
    assert page.locator("img").nth(1).bounding_box()["width"] > 100
    page.evaluate("document.querySelector('style').remove()")
    assert page.locator("img").first.bounding_box()["height"] <= 140


def test_a_cell_takes_the_notebooks_colours_and_leaves_its_styles_alone(awkward, page):
    index = cbir_dist.open_index(awkward[1])
    cells = index._repr_html_() + index.query(0)._repr_html_()
    notebook = (
        "<body style='color: rgb(1, 200, 3)'><main><div><b>a</b><span>b</span><img></div></main>"
    )
    page.set_content(notebook)
    before = page.locator("main *").evaluate_all(LOOKS)
    page.set_content(notebook + cells)
    assert page.locator("main *").evaluate_all(LOOKS) == before
    colour = page.locator(".cbir-line").last.evaluate("e => getComputedStyle(e).color")
    assert colour == "rgb(1, 200, 3)"
