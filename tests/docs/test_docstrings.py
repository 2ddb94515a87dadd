"""The public docstrings: their examples run, and docs/api.md is made from them."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import pytest

import cbir_dist
from tests.support import write_collection

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs/make_api.py"))
PUBLIC = dict(SCRIPT["public_objects"]())


def names_with(text):
    return [name for name, item in PUBLIC.items() if text in (item.__doc__ or "")]


def test_the_reference_is_current():
    assert [name for name, item in PUBLIC.items() if not item.__doc__] == []
    is_current = SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"]()
    assert is_current, "run `python docs/make_api.py`"


@pytest.mark.parametrize("name", names_with("Parameters\n"))
def test_the_documented_parameters_are_the_real_ones(name):
    section = inspect.getdoc(PUBLIC[name]).split("Parameters\n----------\n")[1].split("\n\n")[0]
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"^(\S[^:\n]*)", section, re.M))))
    real = set(inspect.signature(PUBLIC[name]).parameters)
    # `Index` explains `using` once, and `open_index` explains `storage_options`.
    assert real - {"self", "using", "storage_options"} <= documented <= real


def test_update_takes_the_options_of_build():
    build, update = (inspect.signature(f).parameters for f in (cbir_dist.build, cbir_dist.update))
    assert list(build.values())[1:] == list(update.values())


@pytest.fixture(scope="module")
def folder(tmp_path_factory, _cluster):
    folder = tmp_path_factory.mktemp("docstrings")
    photos = write_collection(folder / "photos", 24)
    cbir_dist.build(photos, folder / "index", descriptor="cdh", client=_cluster, progress=False)
    return folder


@pytest.mark.parametrize("name", names_with(">>>"))
def test_the_example_runs(name, folder, client, monkeypatch):
    monkeypatch.chdir(folder)
    names = {"cbir_dist": cbir_dist, "Path": Path, "index": cbir_dist.open_index("index")}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    with client.as_current():
        results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted and not results.failed
