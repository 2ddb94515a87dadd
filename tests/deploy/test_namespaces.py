"""A client, a scheduler, two workers and S3, with separate networks and no shared folder."""

import shutil
import signal
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.deploy.namespaces import Network
from tests.deploy.support import ROOT, copy_package, tool, wait_until
from tests.s3 import KEY, REGION, SECRET
from tests.support import write_collection

KILLED = 128 + signal.SIGKILL
AWAIT_WORKERS = """
import sys, time, distributed
with distributed.Client(sys.argv[1]) as client:
    while len(client.nthreads()) != int(sys.argv[2]):
        time.sleep(0.05)
"""
UPLOAD = """
import sys, s3fs
s3 = s3fs.S3FileSystem()
s3.mkdir("photos")
s3.put(sys.argv[1], "photos/raw", recursive=True)
"""
#: These machines cannot reach the hub, which the default descriptor would try to.
FUSION = "--descriptor", "fusion"


class Site:
    """Five machines. The first worker runs throughout, and the second when a test wants it."""

    def __init__(self, stack, scratch):
        self.network = Network(stack, scratch)
        self.machines = [self.network.add_machine() for _ in range(5)]
        self.client, scheduler, s3, first, self._second = self.machines
        for machine in (self.client, scheduler, first, self._second):
            copy_package(machine.files)
        self.scheduler = f"tcp://{scheduler.address}:8786"
        self.aws = {
            "AWS_ENDPOINT_URL": f"http://{s3.address}:9000",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": REGION,
        }
        self._worker = ["dask", "worker", self.scheduler, "--nthreads", 1, "--no-nanny"]
        minio = [tool("minio"), "server", scratch / "s3", "--quiet", "--address", ":9000"]
        account = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off"}
        server = stack.enter_context(s3.running(minio, account))
        stack.enter_context(scheduler.running(["dask", "scheduler", "--host", scheduler.address]))
        stack.enter_context(first.running(self._worker, self.aws))
        probe = ["bash", "-c", f": </dev/tcp/{s3.address}/9000"]
        wait_until(lambda: self.client.run(probe).status == 0, server)
        self._await_workers(1)

    def cbir(self, *arguments):
        return self.client.run(["cbir", *arguments, "--json"], self.aws)

    def on_cluster(self, *arguments):
        return self.cbir(*arguments, "--scheduler", self.scheduler)

    @contextmanager
    def worker_killed_at(self, text):
        command = [sys.executable, "-m", "tests.deploy.tripwire", text, *self._worker]
        with self._second.running(command, self.aws) as process:
            self._await_workers(2)
            yield
            assert process.wait(60) == KILLED

    def _await_workers(self, count):
        self.client.succeed([sys.executable, "-c", AWAIT_WORKERS, self.scheduler, count])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        yield Site(stack, tmp_path_factory.mktemp("machine"))


def ranking(finished, root):
    assert finished.status == 0, finished.err
    return [
        (Path(hit["query"]).name, hit["rank"], hit["path"].removeprefix(str(root)), hit["distance"])
        for hit in finished.records
    ]


def test_the_machines_share_no_network_and_no_folder(site):
    for kind in ("net", "mnt"):
        namespaces = {machine.namespace(kind) for machine in site.machines}
        assert len(namespaces | {Path("/proc/self/ns", kind).readlink()}) == 6
    for machine in site.machines:
        machine.succeed(["mkdir", machine.scratch / "mine"])  # fails if another has made it
        for folder in ("/", "/tmp", "/var/tmp", ROOT, machine.scratch.parent):
            assert machine.run(["test", "-w", folder]).status == 1


def test_killed_workers_change_no_answer(site, cbir, tmp_path):
    photos, raw = site.client.scratch / "photos", "s3://photos/raw"
    local = write_collection(tmp_path / "photos", 60)
    queries = [path.relative_to(local) for path in sorted(local.glob("*/00*"))]
    cbir("index", local, "--to", tmp_path / "index", *FUSION)
    answers = cbir("query", tmp_path / "index", *(local / q for q in queries), "-k", 60, "--json")
    expected = ranking(answers, local)
    assert len(expected) == 10 * 60
    shutil.copytree(local, site.client.files / "photos")
    site.client.succeed([sys.executable, "-c", UPLOAD, photos], site.aws)

    with site.worker_killed_at(".jpg"):
        indexed = site.on_cluster(
            "index", raw, "--to", "s3://photos/index", *FUSION, "--partition-size", 6
        )
        assert indexed.status == 0, indexed.err
    (report,) = indexed.records
    assert [report[count] for count in ("added", "total", "skipped", "failed")] == [60, 60, 0, 0]

    query = ["query", "s3://photos/index", *(photos / q for q in queries), "-k", 60]
    with site.worker_killed_at("/index/vectors/"):
        assert ranking(site.on_cluster(*query), raw) == expected


def test_what_only_the_client_sees_is_an_error_that_loses_nothing(site, build, tmp_path):
    def refusal(*arguments):
        finished = site.on_cluster(*arguments)
        assert finished.status == 1
        assert "Traceback" not in finished.err
        return finished.err

    own, index = site.client.scratch / "own", site.client.scratch / "own-index"
    write_collection(site.client.files / "own", 6)
    site.client.succeed(
        [sys.executable, "-c", "import s3fs; s3fs.S3FileSystem().mkdir('own')"], site.aws
    )
    assert "worker" in refusal("index", own, "--to", "s3://own/index", *FUSION)

    built = site.cbir("index", own, "--to", "s3://own/index", *FUSION, "--workers", 1)
    assert built.records[0]["total"] == 6
    assert str(own) in refusal("update", "s3://own/index")
    (after,) = site.cbir("info", "s3://own/index").records
    assert (after["total"], after["snapshot"]) == (6, 2)  # which records the failure

    shared = write_collection(tmp_path / "photos", 6)  # every machine can read this
    build(shared, tmp_path / "index")
    shutil.copytree(tmp_path / "index", site.client.files / index.name)
    assert "does not see the index" in refusal("update", index)
    assert "does not see this index" in refusal("query", index, shared / "red/000.jpg")


def test_a_plain_user_indexes_with_a_read_only_installation(site):
    """As in the image. The capability lets that user into a Python that only root can reach."""
    machine = site.network.add_machine()
    write_collection(machine.files / "photos", 6)
    config = 'index = "index"\nsources = ["photos"]\ndescriptor = "cdh"\nworkers = 1\n'
    (machine.files / "job.toml").write_text(config)
    user = [tool("setpriv"), "--reuid", 10001, "--regid", 10001, "--clear-groups"]
    user += ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
    (report,) = machine.succeed([*user, "cbir", "job", machine.scratch / "job.toml"]).records
    assert report["update"]["total"] == 6
    assert (machine.files / "index").stat().st_uid == 10001
