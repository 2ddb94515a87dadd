import re
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from cbir_dist.cluster import progress
from cbir_dist.cluster.progress import Forecast
from cbir_dist.descriptors import get_descriptor
from cbir_dist.indexing.diff import _cuts


@pytest.mark.parametrize("files", [100, 1_000_000])
@pytest.mark.parametrize("size", [160, 448])
def test_partitions_use_every_worker_and_take_minutes_at_most(files, size):
    seconds = get_descriptor("siglip", size=size).seconds_per_image
    context = SimpleNamespace(seconds_per_image=seconds)
    rules = SimpleNamespace(partition_size=None, threads=16, context=context)
    lengths = np.diff(_cuts(pa.chunked_array([np.full(files, 8_000)]), rules))
    assert len(lengths) >= 16 and lengths.sum() == files
    assert lengths.max() * seconds < 240


@pytest.mark.parametrize(
    ("total", "expected"),
    [
        (1_000, []),
        (20_000, ["20,000 files will take about 11 minutes on 4 threads."]),
        (1_000_000, ["1,000,000 files will take about 8.7 hours on 4 threads."]),
    ],
)
def test_only_a_long_run_is_forecast_and_only_once(total, expected):
    forecast = Forecast(total, threads=4)
    reports = [(4, None)] * 4 + [(4, 0.5)] * 100
    assert [line for report in reports if (line := forecast.add(*report))] == expected


def test_a_log_gets_the_forecast(tmp_path, photos, build, monkeypatch, capfd):
    for name, value in {"_REPORT": 0, "_SAMPLE": 1e-9, "_LONG": 0}.items():
        monkeypatch.setattr(progress, f"{name}_SECONDS", value)
    build(photos, tmp_path / "index", progress=True)
    assert len(re.findall("Indexing 24 files will take about", capfd.readouterr().err)) == 1
