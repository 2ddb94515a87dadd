"""A collection with awkward names, and two ways to look at a page: parsed, and in Chromium."""

import base64
import io
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import cbir_dist
from tests.support import encoded, picture, write_collection, write_image

MARKUP = "<img src=x onerror=alert(1)>"
#: Each name on disk, and as it is shown.
AWKWARD = {
    f"{MARKUP}.jpg": f"{MARKUP}.jpg",
    "\" onmouseover='alert(1)' &amp; {{7}}.jpg": "\" onmouseover='alert(1)' &amp; {{7}}.jpg",
    os.fsdecode(b"caf\xe9.jpg"): "caf\\xe9.jpg",
    "猫 #1?%20\u202e.jpg": "猫 #1?%20\\u202e.jpg",
}
IMAGES = 24 + len(AWKWARD) + 2


@pytest.fixture(scope="module")
def awkward(_cluster, tmp_path_factory):
    """The folder and its index, with an exact copy, a near copy and two bad files."""
    photos = write_collection(tmp_path_factory.mktemp("awkward") / "photos", 24)
    for seed, name in enumerate(AWKWARD, 100):
        write_image(photos / "<b>odd" / name, seed)
    shutil.copy(photos / "<b>odd" / os.fsdecode(b"caf\xe9.jpg"), photos / "red" / "=copy.jpg")
    (photos / "green" / "again.jpg").write_bytes(encoded(picture(1), quality=50))
    (photos / f"{MARKUP}.png").write_text("no image")
    (photos / os.fsdecode(b"empty\xff.jpg")).touch()
    cbir_dist.build(photos, photos.parent / "index", client=_cluster, progress=False)
    return photos, photos.parent / "index"


def shows(jpeg, path):
    """Whether a thumbnail is of this small file. No two test pictures are this close."""
    made, original = (np.asarray(Image.open(f), float) for f in (io.BytesIO(jpeg), path))
    return made.shape == original.shape and np.abs(made - original).mean() < 5


def data_of(url):
    return base64.b64decode(url.removeprefix("data:image/jpeg;base64,"), validate=True)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self._tags, self._texts = [], []
        self.feed(html.encode().decode())  # a notebook stores it as UTF-8
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self._tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def all(self, tag, kind=None):
        found = [attributes for name, attributes in self._tags if name == tag]
        return [a for a in found if kind is None or kind in a.get("class", "").split()]


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running in this thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)  # a first search may have to compile its kernels
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, or anything that a policy had to block."""
    problems = []
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda note: "Policy" in note.text and problems.append(note.text))
        yield page
    assert not problems
