"""Undocumented names that the package uses in libraries with no upper bound on their version.

Other tests check the behaviour. These say at once which name a new release took away, and where
it is used. .ci/installs runs them on the oldest and the newest releases.
"""

import inspect
from operator import attrgetter

import fsspec
import pytest
from distributed import Scheduler, Worker
from s3fs import S3FileSystem


def require(thing, names, used_in):
    for name in names.split():
        try:
            attrgetter(name)(thing)
        except AttributeError:
            pytest.fail(f"{type(thing).__module__} has lost `{name}`, which {used_in} uses")


def test_s3fs_and_aiobotocore():
    files = S3FileSystem(endpoint_url="http://127.0.0.1:1", skip_instance_cache=True)
    names = "call_s3 req_kw retries client_kwargs s3_additional_kwargs session.get_config_variable"
    client = files.s3
    require(files, names, "storage/s3.py")
    require(client, "_get_credentials meta.events.register", "storage/s3.py")
    lease = client._get_credentials().get_frozen_credentials
    assert inspect.iscoroutinefunction(lease), "storage/s3.py awaits the frozen credentials"


def test_fsspec():
    files = fsspec.filesystem("memory")
    require(files, "_strip_protocol", "storage/fsspec.py")
    assert files._strip_protocol("memory://a/b") == "/a/b", "storage/fsspec.py expects a path"


@pytest.mark.parametrize("kind", [Scheduler, Worker])
def test_dask_starts_its_http_servers_in_the_method_that_we_replace(kind):
    assert "self.start_http_server(" in inspect.getsource(kind), (
        "cluster/security.py no longer keeps Dask from serving HTTP to other users"
    )


def test_a_dask_workers_attributes(client):
    def missing(dask_worker):
        parts = (dask_worker, "state", "nthreads"), (dask_worker, "memory_manager", "memory_limit")
        return [f"{a}.{b}" for it, a, b in parts if not hasattr(getattr(it, a, None), b)]

    for names in client.run(missing).values():
        assert not names, "Dask's worker has lost these, which cluster/limits.py uses"
