import dask
import pytest

from tests.cluster.support import tls_variables


@pytest.fixture
def client(client):
    """The shared cluster, which these tests also join by its address."""
    settings = dask.config.collect_env(tls_variables(client))["distributed"]["comm"]["tls"]
    with dask.config.set({f"distributed.comm.tls.{key}": value for key, value in settings.items()}):
        yield client
