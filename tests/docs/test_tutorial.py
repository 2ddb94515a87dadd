import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

JOBS = Path(__file__).parents[2] / "jobs"
BUILDS = r"cbir_dist\.(build|update)\("


def test_the_tutorial_runs_and_shows_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(JOBS / "tutorial.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": JOBS}}).execute()
    printed = [
        (cell.source, output["name"], output["text"])
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if output["output_type"] == "stream"
    ]
    assert {name for _, name, _ in printed} == {"stdout"}  # stderr is shown as an error
    progress = {source for source, _, text in printed if "Indexing: " in text}
    assert progress == {c.source for c in notebook.cells if re.search(BUILDS, c.source)} != set()
    shown = {
        cell.source.splitlines()[-1]: output["data"]
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if "data" in output
    }
    assert shown["hits"]["text/html"].count("<img") == 1 + 8
    assert shown["report.added, report.removed, report.unchanged"]["text/plain"] == "(1, 1, 71)"
    assert "small.jpg" in shown["index.duplicates()"]["text/html"]
