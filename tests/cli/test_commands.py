import csv
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cbir_dist
from tests.support import COMMAND, encoded, picture, run_command, write_collection, write_image


@pytest.fixture
def index(photos, tmp_path, build):
    build(photos, tmp_path / "index")
    return tmp_path / "index"


def test_index_and_query_as_processes(photos, tmp_path):
    (photos / "empty.jpg").touch()
    (photos / "cut.jpg").write_bytes(encoded(picture(1, (300, 300)))[:2000])
    (photos / "text.PNG").write_text("hello")
    (photos / "notes.TXT").write_text("hello")
    built = run_command("index", "photos", "--to", "index", "--workers", 1, "--json", cwd=tmp_path)
    (report,) = built.records
    assert (built.status, report["added"], report["skipped"], report["total"]) == (0, 24, 3, 24)
    assert report["ignored"] == {".txt": 1}
    assert "27/27" in built.err
    assert re.search(r"<00:00, +[\d.]+( files/s|s/ files)", built.err)  # time left, and rate

    hits = run_command("query", "index", "photos/red/003.jpg", "-k", 2, "--json", cwd=tmp_path)
    assert [(hit["query"], hit["rank"]) for hit in hits.records] == [
        ("photos/red/003.jpg", r) for r in (1, 2)
    ]
    assert (hits.records[0]["path"], hits.err) == (str(photos / "red/003.jpg"), "")
    skipped = run_command("info", tmp_path / "index", "--skipped", "--json").records
    assert [row["path"] for row in skipped] == [
        str(photos / n) for n in ("cut.jpg", "empty.jpg", "text.PNG")
    ]
    for row, word in zip(skipped, ("truncated", "empty", "not an image"), strict=True):
        assert word in row["reason"]


def test_build_in_a_script_with_no_main_guard(photos, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import cbir_dist\nprint(cbir_dist.build('photos', 'index', workers=1).total)"
    )
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True) == "24\n"


def test_help_and_import_load_no_heavy_library():
    code = "import sys, cbir_dist.cli as c; c.run(['--help']); print(*sys.modules, file=sys.stderr)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "click" in modules.split()
    assert not {"numpy", "numba", "dask", "pyarrow", "PIL", "fsspec"} & set(modules.split())


@pytest.fixture(scope="module")
def _built(tmp_path_factory, _cluster):
    folder = tmp_path_factory.mktemp("mistakes")
    photos = write_collection(folder / "photos", 3)
    cbir_dist.build(photos, folder / "index", descriptor="fusion", client=_cluster, progress=False)
    for name, text in (("papers/a.pdf", "%PDF"), ("broken/a.jpg", "")):
        (folder / name).parent.mkdir()
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def unchanged(_built, monkeypatch):
    """The working directory, whose index and papers a mistake must leave as they are."""
    monkeypatch.chdir(_built)
    shutil.rmtree("new", ignore_errors=True)
    yield
    assert [path.name for path in Path("papers").iterdir()] == ["a.pdf"]
    assert cbir_dist.open_index("index").snapshot == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("index nowhere --to new", 1, "Cannot list"),
        ("index papers --to new", 1, "no image file in"),
        ("index broken --to new", 1, "no usable image: 1 × empty file"),
        ("index photos/red/000.jpg --to new", 1, "is a file"),
        ("index photos --to papers", 2, "not empty and is not an index"),
        ("index photos --to papers/a.pdf", 1, "is a file"),
        ("index photos --to new --descriptor sift", 2, "choose from cdh"),
        ("index photos --to new --param keep", 2, "KEY=VALUE"),
        ("index photos --to new --descriptor cdh --param keeps=3", 2, "no parameter 'keeps'"),
        ("index photos --to new --descriptor cdh --param keep=many", 2, "whole number"),
        ("index photos --to new --workers 0", 2, "workers must be"),
        ("index photos --to s3://key:secret@bucket/x", 2, "credentials"),
        ("index photos --to index --descriptor hcs-1", 2, "--change-descriptor"),
        ("index photos", 2, "--to"),
        ("update photos", 1, "no index at"),
        ("query photos photos/red/000.jpg", 1, "no index at"),
        ("query index", 2, "Give an IMAGE"),
        ("query index photos", 1, "photos"),
        ("query index papers/a.pdf", 1, "not an image"),
        ("query index photos/red/000.jpg -k 0", 2, "at least 1"),
        ("query index photos/red/000.jpg --json --csv", 2, "only one"),
        ("query index photos/red/000.jpg --region 1,2,3", 2, "four whole numbers"),
        ("query index photos/red/000.jpg --region 0,0,900,900", 2, "not inside"),
        ("query index photos/red/000.jpg --out nowhere/x.parquet", 1, "Cannot write"),
        ("query index photos/red/000.jpg --snapshot 5", 2, "no snapshot 5"),
        ("evaluate index --labels nowhere.csv", 1, "nowhere.csv"),
        ("sources index remove photos", 2, "leave no image"),
        ("sources index remove photos --workers 0", 2, "workers must be"),
        ("sources index move papers photos", 2, "not a source"),
        ("vacuum index --keep-days -1", 2, "0 or more"),
    ],
)
def test_a_mistake_is_one_line(unchanged, cbir, arguments, status, message):
    finished = cbir(*arguments.split())
    progress = "Listing:", "Indexing:"
    (error,) = [line for line in finished.err.splitlines() if not line.startswith(progress)]
    assert (finished.status, finished.out) == (status, "")
    assert error.startswith("Error: ")
    assert message in error
    assert "secret" not in error


def test_names_stay_text_in_terminals_and_spreadsheets(tmp_path, cbir, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = '=cmd|"x",\x1b[2J\n.jpg'
    write_image(tmp_path / name, 1)
    assert cbir("index", ".", "--to", "index").status == 0
    assert cbir("query", "index", name).out.endswith('/=cmd|"x",\\x1b[2J\\n.jpg\n')
    (row,) = csv.DictReader(io.StringIO(cbir("query", "index", name, "--csv").out))
    assert (row["query"], row["path"]) == (f"'{name}", str(tmp_path / name))


def test_a_batch_answers_the_good_queries_and_names_the_bad(index, photos, tmp_path, cbir):
    (tmp_path / "list.txt").write_text("photos/red/000.jpg\nphotos/gone.jpg\nphotos/blue/002.jpg\n")
    finished = cbir(
        "query", index, "--from", tmp_path / "list.txt", "-k", 1, "--out", tmp_path / "o.parquet"
    )
    hits = pq.read_table(tmp_path / "o.parquet").to_pydict()
    assert (
        hits["query"] == hits["path"] == [str(photos / "red/000.jpg"), str(photos / "blue/002.jpg")]
    )
    assert finished.status == 1
    assert "gone.jpg" in finished.err


def test_query_flags(index, photos, cbir):
    def paths(*flags):
        return [
            hit["path"]
            for hit in cbir("query", index, photos / "red/000.jpg", "--json", *flags).records
        ]

    plain = paths()
    assert paths("--indexed") == plain
    assert paths("--exclude-self", "-k", 11) == plain[1:]
    assert paths("--max-distance", 0) == plain[:1]
    assert paths("--under", photos / "blue") == paths("--where", "path LIKE '%/blue/%'") != plain
    assert plain[1] not in paths("--unlike", plain[1])
    assert paths("--like", photos / "blue/002.jpg") != plain


def test_evaluate_and_info(index, cbir):
    (scores,) = cbir(
        "evaluate", index, "--labels", "folder", "-k", 1, "--count-query", "--json"
    ).records
    assert (scores["precision"], scores["recall"]) == (1, 1 / 8)
    assert sorted(scores["classes"]) == ["blue", "green", "red"]
    assert "(all)" in cbir("evaluate", index).out
    assert "(24 images)" in cbir("info", index).out
    assert [row["added"] for row in cbir("info", index, "--history", "--json").records] == [24]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stdout_is_one_line(index):
    with Path("/dev/full").open("w") as full:
        process = subprocess.run(
            [*COMMAND, "info", index],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
        )
    assert process.returncode == 1
    assert process.stderr == "Error: [Errno 28] No space left on device.\n"
