import json
import os
import shutil
import signal
import socket
import time
from types import SimpleNamespace

import pytest

import cbir_dist
from tests.deploy.support import ROOT, run, running, tool
from tests.s3 import SECRET
from tests.support import COMMAND, write_image


@pytest.fixture
def config(photos):
    """The example, beside the photos that it names."""
    return photos.parent / shutil.copy(ROOT / "jobs/reindex.toml", photos.parent)


@pytest.fixture
def report(tmp_path):
    return tmp_path / "reports" / "latest.json"


@pytest.fixture
def job(cbir, report):
    """The exit status and the report, which must be the same on stdout and in the file."""

    def run(config):
        finished = cbir("job", config, "--report", report)
        assert finished.records == [json.loads(report.read_text())]
        assert list(report.parent.iterdir()) == [report]
        return finished.status, finished.records[0]

    return run


def on_s3(bucket, folder, tables=""):
    options = "\n".join(f'{key} = "{value}"' for key, value in bucket.options.items())
    (folder / "s3.toml").write_text(
        f'index = "{bucket.url}/index"\nsources = ["{bucket.url}/raw"]\ndescriptor = "cdh"\n'
        f"[storage_options]\n{options}\n{tables}"
    )
    return folder / "s3.toml"


def test_the_example_builds_then_updates(job, config, photos):
    write_image(photos / "thumbnails/small.jpg", 50)
    status, first = job(config)
    assert (status, first["status"], first["error"]) == (0, "ok", None)
    assert (first["index"], first["update"]["added"]) == (str(config.parent / "index"), 24)
    assert first["started"] <= first["finished"]
    assert first["vacuum"]["files"] == 0

    write_image(photos / "new.jpg", 51)
    config.write_text('index = "index"')
    status, second = job(config)
    assert (status, second["update"]["added"], second["update"]["total"]) == (0, 1, 25)
    assert second["vacuum"] is None


def test_vacuum_deletes_what_is_older_than_keep_days(job, config, monkeypatch):
    job(config)
    config.write_text('index = "index"\nrefit = "now"\n[vacuum]\nkeep_days = 3')
    assert job(config)[1]["vacuum"]["files"] == 0
    later = time.time() + 4 * 86_400
    monkeypatch.setattr("cbir_dist.store.vacuum.time", SimpleNamespace(time=lambda: later))
    assert job(config)[1]["vacuum"]["files"] > 0
    assert cbir_dist.verify(config.parent / "index") == []


def test_a_failure_replaces_the_last_report(job, config, photos):
    job(config)
    shutil.rmtree(photos / "red")
    shutil.rmtree(photos / "blue")
    status, outcome = job(config)
    assert (status, outcome["status"], outcome["error"]["type"]) == (1, "failed", "RemovalError")
    assert len(cbir_dist.open_index(config.parent / "index")) == 24

    config.unlink()
    status, outcome = job(config)
    assert (status, outcome["status"], outcome["index"]) == (1, "failed", None)
    assert "Cannot read" in outcome["error"]["message"]


def test_an_incomplete_run_exits_1_and_vacuums_nothing(job, bucket, proxy, photos, tmp_path):
    bucket.upload(photos, "raw")
    proxy.rule = lambda method, path: 403 if method == "GET" and "/000.jpg" in path else None
    status, outcome = job(on_s3(bucket.through(proxy), tmp_path, "[vacuum]"))
    assert (status, outcome["status"], outcome["vacuum"]) == (1, "incomplete", None)
    assert (outcome["update"]["total"], outcome["update"]["failed"]) == (23, 1)
    assert SECRET not in json.dumps(outcome)


def test_a_report_on_s3(client, bucket, photos, tmp_path):
    bucket.upload(photos, "raw")
    config = on_s3(bucket, tmp_path)
    outcome = cbir_dist.run_job(config, report=f"{bucket.url}/report.json", client=client)
    assert outcome.status == "ok"
    assert json.loads(bucket.get("report.json")) == outcome.to_dict()


@pytest.mark.parametrize(
    "content",
    [
        'index = "s3://ada:hunter2@photos/index"',
        'index = "i"\nsources = ["https://127.0.0.1/list.csv?token=hunter2"]',
        'index = "i"\nstorage_options = "hunter2"',
        'index = "i"\n[storage_options]\nsecret = hunter2',
    ],
)
def test_no_secret_reaches_the_report(job, tmp_path, content):
    (tmp_path / "job.toml").write_text(content)
    status, outcome = job(tmp_path / "job.toml")
    assert status == 1
    assert "hunter2" not in json.dumps(outcome)


def test_a_report_that_cannot_be_written_stops_the_job_at_once(cbir, config, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    finished = cbir("job", config, "--report", tmp_path / "pipe")
    assert finished.status == 1
    assert "Cannot write the report" in finished.records[0]["error"]["message"]
    assert (tmp_path / "pipe").is_fifo()
    assert not (tmp_path / "index").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("reindex.toml", None),
        ("photos/red/000.jpg", None),
        ("package.json", '{"name": "site", "version": "1.0"}'),
        ("order.json", '{"status": "ok", "customer": 7}'),
        ("list.json", '["status"]'),
        ("empty.toml", ""),
    ],
)
def test_a_report_replaces_only_a_report(cbir, config, tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_text(content)
    before = (tmp_path / name).read_bytes()
    finished = cbir("job", config, "--report", tmp_path / name)
    assert (finished.status, (tmp_path / name).read_bytes()) == (1, before)
    assert "is not a report" in finished.err
    assert not (tmp_path / "index").exists()


@pytest.mark.parametrize(
    ("stop", "code", "status"),
    [(signal.SIGTERM, 1, "failed"), (signal.SIGKILL, -signal.SIGKILL, "running")],
)
def test_a_stopped_job_does_not_leave_the_last_success(config, tmp_path, stop, code, status):
    report = tmp_path / "report.json"
    report.write_text('{"status": "ok"}')
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        command = [*COMMAND, "job", config, "--report", report, "--scheduler", address]
        with running(command) as process, silent.accept()[0]:
            process.send_signal(stop)
            assert process.wait() == code
    assert json.loads(report.read_text())["status"] == status


def test_the_cron_line_is_silent_unless_the_job_fails(config):
    tool("flock")
    line = (ROOT / "jobs/reindex.cron").read_text().splitlines()[-1]
    assert "%" not in line  # cron reads it as a new line
    command = ["sh", "-c", line.split(maxsplit=5)[5].replace("/srv/cbir", str(config.parent))]
    config.write_text(f"workers = 1\n{config.read_text()}")
    assert run(command) == (0, "", "")
    assert json.loads((config.parent / "report.json").read_text())["update"]["total"] == 24
    config.write_text("index = 1")
    failed = run(command)
    assert failed.status == 1
    assert "Expected `str`" in failed.out
