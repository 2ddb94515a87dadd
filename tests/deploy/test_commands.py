"""The manifests' own commands and settings, run on loopback."""

import json
import runpy
import shutil
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import dask
import pytest

from tests.cluster.support import admitted, http_status
from tests.deploy.manifests import (
    Relocation,
    compose_container,
    compose_services,
    kubernetes_container,
    kubernetes_objects,
    kubernetes_pods,
)
from tests.deploy.support import DEPLOY, listening, run, running, succeed, tool, wait_until
from tests.s3 import free_port

TLS = "/etc/cbir-tls"
CONFIG = "/etc/cbir/reindex.toml"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def places(tmp_path):
    tool("openssl")
    return {
        TLS: tmp_path / "tls",
        CONFIG: tmp_path / "reindex.toml",
        "0.0.0.0": "127.0.0.1",
        "8786": free_port(),
        "8787": free_port(),
    }


def test_compose(places, stack, photos):
    tool("minio")
    services = compose_services(PHOTOS=photos, S3_PASSWORD=uuid.uuid4().hex)
    containers = {name: compose_container(service) for name, service in services.items()}
    places |= {
        "//scheduler:": "//127.0.0.1:",
        "//s3:": "//127.0.0.1:",
        "9000": free_port(),
        "/data": photos.parent / "s3",
        "/photos": photos,
        "/usr/local/bin": DEPLOY,
    }
    here = Relocation(places)
    for name in ("certificates", "scheduler", "worker", "job"):
        assert TLS in containers[name].mounts
    assert "/photos" in containers["worker"].mounts
    (config,) = (v["source"] for v in services["job"]["volumes"] if v["target"] == CONFIG)
    places[CONFIG].write_text(here.text(Path(config).read_text()))

    succeed(*here(containers["certificates"]))
    command, variables = here(containers["s3"])
    s3 = stack.enter_context(running(command, variables | {"HOME": photos.parent}))
    scheduler = stack.enter_context(running(*here(containers["scheduler"])))
    for _ in range(services["worker"]["deploy"]["replicas"]):
        stack.enter_context(running(*here(containers["worker"])))
    health = [here.text(word) for word in services["s3"]["healthcheck"]["test"][1:]]
    wait_until(lambda: run(health).status == 0 and listening(places["8786"]), s3, scheduler)
    succeed(*here(containers["bucket"]))

    (report,) = succeed(*here(containers["job"])).records
    assert (report["status"], report["index"]) == ("ok", "s3://cbir/index")
    assert report["update"]["total"] == 24

    certificate = (places[TLS] / "tls.crt").read_bytes()
    succeed(*here(containers["certificates"]))  # Compose runs it before every job
    assert (places[TLS] / "tls.crt").read_bytes() == certificate


def test_kubernetes_and_its_tls(places, stack, photos, bucket, tmp_path):
    bucket.upload(photos, "raw")
    here = Relocation(places | {"//cbir-scheduler:": "//127.0.0.1:", "s3://photos": bucket.url})
    secrets = {"cbir-s3": bucket.environment}
    operator = {"DASK_WORKER_NAME": "one", "DASK_SCHEDULER_ADDRESS": "tcp://cbir-scheduler:8786"}
    containers = {
        name: kubernetes_container(pod, secrets, operator if name == "worker" else {})
        for name, pod in kubernetes_pods().items()
    }
    assert all(TLS in container.mounts for container in containers.values())
    config = kubernetes_objects()["ConfigMap", "cbir-reindex"]["data"]["reindex.toml"]
    places[CONFIG].write_text(here.text(config))
    succeed([DEPLOY / "make-certificates", places[TLS]])

    scheduler = stack.enter_context(running(*here(containers["scheduler"])))
    stack.enter_context(running(*here(containers["worker"])))
    wait_until(lambda: listening(places["8786"]), scheduler)
    command, variables = here(containers["job"])
    (report,) = succeed(command, variables).records
    assert (report["status"], report["update"]["total"]) == ("ok", 24)

    image = f"{bucket.url}/raw/red/003.jpg"
    address = f"tls://127.0.0.1:{places['8786']}"
    query = ["cbir", "query", report["index"], image, "--json", "--scheduler", address]
    assert succeed(query, variables).records[0]["path"] == image

    probe = kubernetes_pods()["scheduler"]["containers"][0]["readinessProbe"]["httpGet"]
    assert http_status(places["8787"], probe["path"]) == 200
    assert http_status(places["8787"], "/info/main/workers.html") == 404

    succeed([DEPLOY / "make-certificates", tmp_path / "other"])
    assert admitted(places["8786"], places[TLS])
    assert not admitted(places["8786"], tmp_path / "other")
    assert not admitted(places["8786"], None)
    unconfigured = run(query, bucket.environment)
    assert unconfigured.status == 1
    assert unconfigured.err.count("\n") == 1
    assert "TLS settings" in unconfigured.err


#: Stand-ins for Slurm, which run a job's script here and now.
SBATCH = """#!/bin/sh
cp "$1" "$HOME/submitted.sh"
bash "$HOME/submitted.sh" >"$HOME/job.log" 2>&1 &
echo "Submitted batch job $!"
"""
SCANCEL = """#!/bin/sh
echo "$1" >>"$HOME/cancelled"
"""


@pytest.fixture
def slurm(tmp_path):
    """The environment of a login node."""
    for name, script in {"sbatch": SBATCH, "scancel": SCANCEL}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    return {
        "HOME": tmp_path,
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "DASK_CONFIG": DEPLOY / "slurm/jobqueue.yaml",
        "DASK_JOBQUEUE__SLURM__INTERFACE": "lo",
        "DASK_JOBQUEUE__SLURM__CORES": 2,
        "DASK_JOBQUEUE__SLURM__PROCESSES": 2,
    }


def test_slurm(slurm, photos, tmp_path):
    shellcheck = tool("shellcheck")
    shutil.copy(DEPLOY.parent / "jobs/reindex.toml", tmp_path)
    command = [sys.executable, DEPLOY / "slurm/reindex.py", "reindex.toml", "--jobs", 1]
    with running([*command, "--report", "report.json"], slurm, cwd=tmp_path) as process:
        assert process.wait() == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["status"], report["update"]["total"]) == ("ok", 24)

    script = (tmp_path / "submitted.sh").read_text()
    assert "#SBATCH -t 04:00:00" in script
    assert "--lifetime 12960s --lifetime-stagger 720s" in script
    assert " tls://127.0.0.1:" in script
    # dask-jobqueue leaves $HOME unquoted in the certificate's path.
    succeed([shellcheck, "--severity", "warning", tmp_path / "submitted.sh"])
    assert (tmp_path / "cancelled").exists()
    assert not list(tmp_path.glob(".dask-jobqueue*")), "the key was left behind"


@pytest.fixture
def reindex():
    return runpy.run_path(str(DEPLOY / "slurm/reindex.py"))


def test_walltimes_as_slurm_spells_them(reindex):
    forms = {"30": 1800, "2:05": 125, "1:00:05": 3605, "1-2": 93_600, "1-0:01": 86_460}
    forms |= {"1-0:0:1": 86_401, "UNLIMITED": 0, "None": 0}
    assert {text: reindex["walltime_seconds"](text) for text in forms} == forms


def test_a_slurm_job_is_private_and_is_replaced(slurm, reindex, monkeypatch):
    for name, value in slurm.items():
        monkeypatch.setenv(name, str(value))
    settings = dask.config.merge(
        dask.config.config,
        dask.config.collect([str(slurm["DASK_CONFIG"])]),
        {"distributed": {"deploy": {"lost-worker-timeout": "1s"}}},
    )
    with dask.config.set(settings), reindex["slurm_client"](1) as client:
        client.wait_for_workers(2)
        assert client.cluster.scheduler.services == {}
        first = client.scheduler_info()["workers"]
        for address, worker in first.items():
            assert not admitted(int(address.rpartition(":")[2]), None)
            for page in ("/health", "/metrics"):
                assert http_status(worker["services"]["dashboard"], page) == 404
            assert Path(worker["local_directory"]).parents[1].stat().st_mode & 0o077 == 0
            (key,) = slurm["HOME"].glob(".dask-jobqueue.worker.key*")
            assert key.stat().st_mode & 0o077 == 0
        time.sleep(1.5)  # the script looks once a second
        client.retire_workers(list(first), close_workers=True)
        wait_until(lambda: len(client.nthreads().keys() - first.keys()) == 2)
