"""Precision on the Corel collections is what the manual says, within half a point."""

import re
from pathlib import Path

import pytest

import cbir_dist
from cbir_dist.descriptors.registry import descriptor_names

ROOT = Path(__file__).parents[2]
#: The folder, k, and the folders left out.
COLLECTIONS = {
    "Corel-1000": ("corel1k", 20, []),
    "Corel-5K": ("corel10k", 12, [str(number) for number in range(50, 100)]),
    "Corel-10K": ("corel10k", 12, []),
}
#: Each takes a few seconds. The pinned features hold `dinov2`, which fits no model.
QUICK = {
    ("cdh", "Corel-1000"),
    ("fusion", "Corel-10K"),
    ("fusion", "Corel-1000"),
    ("hybrid", "Corel-1000"),
} | {(f"hcs-{number}", "Corel-1000") for number in range(1, 5)}


def documented(page):
    """The figures of a page's first table of precision, by descriptor and collection."""
    text = (ROOT / page).read_text(encoding="utf-8")
    table = re.search(r"^\|.*Corel-1000.*\n(\|.*\n)+", text, re.M)[0]
    headings, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    return {
        (row[0].strip("`"), collection): [float(n) for n in re.findall(r"[\d.]+", figures)]
        for row in rows
        if row[0].startswith("`")
        for heading, cell in zip(headings, row, strict=True)
        for collection, figures in [(re.split("[ ,]", heading)[0], cell.partition(";")[0])]
        if collection in COLLECTIONS
    }


@pytest.mark.parametrize(
    ("descriptor", "collection"),
    [
        pytest.param(name, title, marks=() if (name, title) in QUICK else pytest.mark.exhaustive)
        for name in descriptor_names()
        if name != "siglip"  # which would take an hour; benchmarks/siglip.py measures it
        for title in COLLECTIONS
    ],
)
def test_precision_is_as_documented(data, tmp_path, build, descriptor, collection):
    if descriptor == "dinov2":
        pytest.importorskip("transformers", reason="needs the deep extra")
    folder, k, exclude = COLLECTIONS[collection]
    build(data / folder, tmp_path, descriptor=descriptor, exclude=exclude)
    index = cbir_dist.open_index(tmp_path)
    measured = [100 * index.evaluate(k=k, count_query=flag).precision for flag in (True, False)]
    expected = documented("docs/descriptors.md")[descriptor, collection]
    assert measured == pytest.approx(expected, abs=0.5)


def test_the_readme_repeats_the_manuals_figures():
    manual, readme = documented("docs/descriptors.md"), documented("README.md")
    assert readme and readme == {key: manual[key][:1] for key in readme}
