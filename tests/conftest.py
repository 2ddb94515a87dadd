import gc
import os
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import cbir_dist
from cbir_dist import cli
from cbir_dist.cluster import Cluster
from tests.support import Finished, write_collection

pytest_plugins = ["tests.s3", "tests.skips"]

os.environ.update(
    AWS_ACCESS_KEY_ID="testtest",
    AWS_SECRET_ACCESS_KEY="testtest123",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    CBIR_COMPILE_NOTICE="0",  # or a test's output would depend on the tests that ran before
)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
gc.disable()  # until the tests are collected: imports make millions of objects and no garbage


def pytest_collection_finish():
    gc.freeze()
    gc.enable()
    # The cores are busy with other tests, and a thread that waits for a descheduled one spins.
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data():
    """The folder of real photographs and format samples, which the repository does not hold."""
    folder = os.environ.get("CBIR_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CBIR_TEST_DATA does not name the folder of sample images")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def _cluster():
    with Cluster(workers=2).connect() as client:
        yield client


@pytest.fixture
def client(_cluster):
    """Two real worker processes, shared by all tests. It is not Dask's default client."""
    _cluster.wait_for_workers(2)
    return _cluster


@pytest.fixture
def photos(tmp_path):
    """A folder of 24 distinct images in 3 classes."""
    return write_collection(tmp_path / "photos", 24)


@pytest.fixture
def build(client):
    """`cbir_dist.build` on the shared workers, with a quicker descriptor than the default."""
    return partial(cbir_dist.build, client=client, progress=False, descriptor="fusion")


@pytest.fixture
def update(client):
    return partial(cbir_dist.update, client=client, progress=False)


@pytest.fixture
def cbir(client, capfd):
    """Run the command in this process, on the shared workers."""

    def run(*arguments):
        capfd.readouterr()
        with client.as_current():
            status = cli.run(list(map(str, arguments)))
        return Finished(status, *capfd.readouterr())

    return run
