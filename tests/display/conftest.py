from tests.display.support import awkward, browser, page  # noqa: F401
