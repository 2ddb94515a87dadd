import os

import pytest


@pytest.fixture
def proxy_variables(monkeypatch):
    """Sets these proxy variables and no others."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(*item) for item in variables.items()]
