import cbir_dist
from tests.display.support import AWKWARD, IMAGES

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
