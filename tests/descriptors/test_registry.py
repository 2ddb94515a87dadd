from dataclasses import dataclass
from importlib.metadata import EntryPoint
from typing import Literal

import pytest

from cbir_dist.descriptors import get_descriptor, registry
from cbir_dist.errors import CbirError


@dataclass(frozen=True)
class Plugin:
    name = "MyPlugin"
    bins: None | int = None  # noqa: RUF036
    mode: Literal["a", "b"] = "a"
    title: str = ""


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    targets = {"MyPlugin": f"{__name__}:Plugin", "alias": f"{__name__}:Plugin", "gone": "gone:It"}
    entries = [EntryPoint(*pair, registry.ENTRY_POINT_GROUP) for pair in targets.items()]
    monkeypatch.setattr(registry, "entry_points", lambda group: entries)


def test_a_plugin_is_found_in_any_letter_case():
    assert get_descriptor("MyPlugin", bins="8") == Plugin(bins=8)
    assert get_descriptor("myplugin", bins="None") == Plugin()


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("gone", {}, "No module named 'gone'"),
        ("alias", {}, 'set name = "alias"'),
        ("MyPlugin", {"mode": "b"}, "declare it as bool, int, float or str"),
        ("MyPlugin", {"title": None}, "must be text"),
    ],
)
def test_a_faulty_plugin_or_parameter_is_explained(name, parameters, message):
    with pytest.raises(CbirError, match=message):
        get_descriptor(name, **parameters)
