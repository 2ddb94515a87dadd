import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    AWS_ACCESS_KEY_ID="testtest",
    AWS_SECRET_ACCESS_KEY="testtest123",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real photographs and format samples, which the repository does not hold."""
    folder = os.environ.get("CBIR_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CBIR_TEST_DATA does not name the folder of sample images")
    return Path(folder).resolve()
