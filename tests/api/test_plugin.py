"""A descriptor from another package: the example in the manual, installed as an entry point."""

import re
from pathlib import Path

from tests.support import run_command

MANUAL = Path(__file__).parents[2] / "docs/descriptors.md"


def test_the_manuals_descriptor_indexes_and_answers(photos, tmp_path):
    text = MANUAL.read_text()
    (tmp_path / "grey_levels.py").write_text(
        re.search(r"```python\n(# grey_levels.py.*?)```", text, re.S)[1]
    )
    group, name, target = re.search(r'entry-points\."(.+)"\]\n(\S+) = "(.+)"', text).groups()
    (installed := tmp_path / "grey_levels-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: grey-levels\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    environment, index = {"PYTHONPATH": str(tmp_path)}, tmp_path / "index"

    options = "--descriptor", name, "--param", "bins=8", "--workers", 1
    assert (
        run_command("index", photos, "--to", index, *options, environment=environment).status == 0
    )
    query = "query", index, photos / "red/003.jpg", "--json"
    hits = run_command(*query, environment=environment).records
    assert (hits[0]["path"], hits[0]["distance"]) == (str(photos / "red/003.jpg"), 0)
    assert run_command("info", index, "--json").records[0]["features"] == 8
    assert "install the package that provides it" in run_command(*query).err
