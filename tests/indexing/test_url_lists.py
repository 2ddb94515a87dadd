"""Catalogues as data teams have them: JSON Lines, in parts, and full of bad URLs."""

import json
import socket
import threading
import time
from collections import Counter
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

import cbir_dist
from cbir_dist.errors import SourceError
from cbir_dist.indexing import recorded_sources
from cbir_dist.sources import catalogue, catalogue_parts
from cbir_dist.sources.catalogue import load_catalogue
from cbir_dist.storage.files import read_statuses
from tests.indexing.support import counts, everything, files_in, rows_in
from tests.support import encoded, picture


@pytest.fixture
def web():
    """Serves /N.jpg, and counts the requests for each path and the most at one time."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with lock:
                server.requests[self.path] += 1
                server.open += 1
                server.most = max(server.most, server.open)
            time.sleep(0.01)
            with lock:
                server.open -= 1
            if "dead" in self.path and self.path not in server.revived:
                return self.send_error(404)
            data = encoded(picture(int("".join(filter(str.isdigit, self.path)))))
            self.send_response(200)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            return self.command == "GET" and self.wfile.write(data)

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    lock = threading.Lock()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.revived, server.open, server.most = Counter(), set(), 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def save(frame, path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return path


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "frame"])
def test_dirty_rows_are_skipped_and_no_secret_is_kept(web, tmp_path, build, update, form):
    urls = [f"{web.url}/{name}" for name in ("0.jpg", "1.jpg", "0.jpg", "2.jpg?sig=hunter2")]
    frame, index = (
        pd.DataFrame({"url": [*urls, None], "caption": list("abcde")}),
        tmp_path / "index",
    )
    report = build(frame if form == "frame" else save(frame, tmp_path / f"urls.{form}"), index)
    assert (counts(report), report.complete) == ({"added": 2, "skipped": 3}, True)
    assert [(row["path"][-5:], row["reason"]) for row in cbir_dist.open_index(index).skipped()] == [
        ("row 3", "repeats row 1"),
        ("row 4", f"{web.url}/2.jpg?… holds a secret"),
        ("row 5", "no URL"),
    ]
    assert sorted(hit.metadata["caption"] for hit in everything(index)) == ["a", "b"]
    assert update(index).snapshot == 1
    assert not [p for p in index.rglob("*.parquet") if "hunter2" in str(pd.read_parquet(p).values)]


def test_every_failure_is_listed_and_a_share_of_them_allowed(web, tmp_path, cbir):
    names = [f"{n}.jpg" for n in range(25)] + [f"dead{n}.jpg" for n in range(25)]
    (tmp_path / "urls.txt").write_text("\n".join(f"{web.url}/{name}" for name in names))
    command = "index", tmp_path / "urls.txt", "--to", tmp_path / "index", "--descriptor", "cdh"
    assert [cbir(*command, "--max-failed", share).status for share in ("0.49", "50%")] == [1, 0]
    assert cbir("info", tmp_path / "index", "--failed", "--json").records == [
        {"path": f"{web.url}/{name}", "reason": "HTTP 404 Not Found"} for name in sorted(names[25:])
    ]
    assert 1 < web.most <= 8
    assert cbir(*command, "--max-failed", 5).status == 2


@pytest.mark.parametrize("version", [None, "1"])
def test_a_dead_url_is_tried_less_and_less_often(web, tmp_path, build, version):
    frame = pd.DataFrame({"url": [f"{web.url}/0.jpg", f"{web.url}/dead1.jpg"], "version": version})
    tried = []
    for run in range(1, 9):
        web.requests.clear()
        assert build(frame, tmp_path / "index").failed == 1
        tried += [run] * ("/dead1.jpg" in web.requests)
    assert tried == [1, 2, 4, 8]
    web.revived.add("/dead1.jpg")
    assert [build(frame, tmp_path / "index").added for _ in range(8)] == [0] * 7 + [1]
    assert cbir_dist.open_index(tmp_path / "index").failed() == []


@pytest.fixture
def frame(photos):
    return pd.DataFrame({"path": [path for path, _ in files_in(photos)], "sku": range(24)})


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_a_folder_of_parts(frame, photos, tmp_path, build, update, form):
    parts, index = tmp_path / "parts", tmp_path / "index"
    save(frame[:10], parts / f"0.{form}")
    save(frame[10:].assign(colour="red"), parts / f"1.{form}")
    (parts / "_SUCCESS").touch()
    assert counts(build(parts, index, key="sku")) == {"added": 24}
    assert (rows_in(index), update(index).snapshot) == (files_in(photos), 1)
    assert len(cbir_dist.open_index(index).query(0, k=99, where="colour = 'red'")) == 14

    save(frame[:1].assign(sku=23), parts / f"2.{form}")
    with pytest.raises(
        SourceError, match=f"1.{form}, row 14 and .*2.{form}, row 1 have the same sku"
    ):
        update(index)
    (parts / f"2.{form}").write_bytes(b"\0 not a table")
    with pytest.raises(SourceError, match=f"2.{form}"):
        update(index)
    (parts / f"2.{form}").unlink()
    with pytest.raises(SourceError, match="is in both"):
        build(photos, index)


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_a_large_file_is_read_by_the_workers(frame, photos, tmp_path, build, monkeypatch, form):
    monkeypatch.setattr(catalogue_parts, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(catalogue_parts, "load_catalogue", None)
    monkeypatch.setattr(recorded_sources, "CLIENT_BYTES", 0)
    monkeypatch.setattr(recorded_sources, "load_catalogue", None)
    monkeypatch.setattr(catalogue_parts, "_ROWS_PER_TASK", 5)
    path = save(pd.concat([frame, frame[:1]]), tmp_path / f"all.{form}")
    assert (build(path, tmp_path / "index").added, rows_in(tmp_path / "index")) == (
        24,
        files_in(photos),
    )
    save(frame.assign(path=frame["path"].mask(frame["sku"] == 17)), path)
    with pytest.raises(SourceError, match="no usable path in row 18"):
        build(path, tmp_path / "index")
    path.write_bytes(save(frame, path).read_bytes() + b"\n{cut short")
    with pytest.raises(SourceError, match=r"Line 26 is not|not a readable table"):
        build(path, tmp_path / "index")


def test_many_tasks_examine_the_files_of_a_large_csv(frame, photos, tmp_path, build, monkeypatch):
    monkeypatch.setattr(recorded_sources, "CLIENT_BYTES", 0)
    monkeypatch.setattr(catalogue_parts, "_ROWS_PER_TASK", 5)
    monkeypatch.setattr(catalogue, "_ROWS_PER_TASK", 10)
    sizes, fill = [], catalogue.fill_tokens
    monkeypatch.setattr(
        catalogue_parts, "fill_tokens", lambda f, o: sizes.append(len(f)) or fill(f, o)
    )
    path, index = save(frame, tmp_path / "all.csv"), tmp_path / "index"
    assert (build(path, index).added, rows_in(index)) == (24, files_in(photos))
    assert sorted(sizes) == [4, 10, 10]
    assert [hit.metadata["sku"] for hit in cbir_dist.open_index(index).find(frame["path"])] == [
        *frame["sku"]
    ]
    Path(frame["path"][3]).unlink()
    report = build(path, index)
    assert (report.total, list(report.failures)) == (24, [frame["path"][3]])
    with pytest.raises(SourceError, match="is in both"):
        build(photos, index)


def test_json_lines_as_people_write_them(photos, tmp_path, build):
    rows = [
        {"File_Name": "photos/red/000.jpg", "code": 7, "day": "2024-01-31", "tags": ["a"]},
        {"File_Name": "photos/red/003.jpg", "code": "x7"},
    ]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    (path := tmp_path / "metadata.jsonl").write_text(text)
    build(path, tmp_path / "index")
    (hit,) = cbir_dist.open_index(tmp_path / "index").find(photos / "red/000.jpg")
    assert hit.metadata == {"code": "7", "day": "2024-01-31", "tags": ["a"]}
    path.write_text(text + "\n[1]")
    with pytest.raises(SourceError, match="Line 4 is not a JSON object"):
        build(path, tmp_path / "index")


def test_no_cell_of_a_url_list_keeps_a_secret(web, tmp_path, build):
    signed = f"{web.url}/2.jpg?sig=hunter2"
    urls = [f" {web.url}/0.jpg\n", f" {signed}", signed[5:], signed.replace("2.j", "a 2.j")]
    frame = pd.DataFrame(
        {"url": [*urls, "htp" + signed[4:]], "small": signed, "all": [[signed]] * 5}
    )
    assert counts(build(frame, tmp_path / "index")) == {"added": 1, "skipped": 4}
    tables = tmp_path.glob("index/**/*.parquet")
    assert not [path for path in tables if "hunter2" in str(pd.read_parquet(path).values)]


def test_a_key_keeps_its_image_while_its_new_url_is_dead(web, tmp_path, build):
    frame = pd.DataFrame({"url": [f"{web.url}/{n}.jpg" for n in range(3)], "sku": range(3)})
    build(frame, tmp_path / "index", key="sku")
    frame.loc[0, "url"] = f"{web.url}/dead5.jpg"
    for _ in range(3):
        assert counts(build(frame, tmp_path / "index")) == {"failed": 1, "unchanged": 2}
    assert len(cbir_dist.open_index(tmp_path / "index")) == 3


def test_parts_that_repeat_a_url_or_leave_a_column_empty(web, tmp_path, build, update):
    urls, parts = [f"{web.url}/{n}.jpg" for n in range(3)], tmp_path / "parts"
    save(pd.DataFrame({"url": urls[:2], "price": [10, 9]}), parts / "0.csv")
    save(pd.DataFrame({"url": urls[1:], "price": None}), parts / "1.csv")
    assert counts(build(parts, parts / "index")) == {"added": 3, "skipped": 1}
    assert update(parts / "index").snapshot == 1
    index = cbir_dist.open_index(parts / "index")
    assert [(row["path"], row["reason"]) for row in index.skipped()] == [
        (f"{urls[1]} in {parts}/1.csv, row 1", f"repeats {parts}/0.csv, row 2")
    ]
    assert [hit.metadata for hit in index.query(0, where="price < 10")] == [{"price": 9}]


def test_waiting_behind_requests_that_hang_is_a_hang(monkeypatch):
    """Otherwise each URL of a silent host would wait for a turn, and then for its own timeout."""
    monkeypatch.setenv("CBIR_STORAGE_TIMEOUT", "0.1")
    monkeypatch.setenv("CBIR_REQUESTS_PER_HOST", "1")
    with socket.create_server(("127.0.0.1", 0), backlog=256) as silent:
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}/{n}.jpg" for n in range(30)]
        assert all(isinstance(status, OSError) for status in read_statuses(urls, None))
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):  # fewer were sent than there are URLs
            [silent.accept()[0].close() for _ in urls]


def test_dates_and_missing_numbers_in_json_lines(tmp_path):
    rows = [("a.jpg", 1.5, "31.01.2024", "12"), ("b.jpg", "n/a", "01.02.2024", "13")]
    frame = pd.DataFrame(rows, columns=["path", "price", "day", "code"])
    assert load_catalogue(save(frame, tmp_path / "a.jsonl")).drop_columns("path").to_pydict() == {
        "price": [1.5, None],
        "day": [date(2024, 1, 31), date(2024, 2, 1)],
        "code": ["12", "13"],
    }
