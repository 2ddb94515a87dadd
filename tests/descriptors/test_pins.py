"""An update keeps the rows of unchanged files, so equal files must give equal rows for ever.

A failure here means that one index could hold old and new features side by side. If the change is
wanted, see "Pinned features" in docs/development.md.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from cbir_dist.store import Store, View
from tests.descriptors.pins import FOLDER, VARIANTS, computed, recorded

#: By the variant's first word. Each is the last bit of the stored type, or two to four times the
#: difference between code with and without AVX2 and FMA, where that is more.
TOLERANCES = {
    "signature": {"rtol": 0},
    "cdh": {"rtol": 2**-23},
    "hcs": {"rtol": 2**-10},
    "fusion": {"rtol": 2**-10, "atol": 1e-3},
    "hybrid": {"rtol": 2**-10, "atol": 1e-3},
    "dinov2": {"rtol": 0, "atol": 2e-4},
    "siglip": {"rtol": 0, "atol": 2e-4},
}


def assert_as_recorded(variant, rows):
    expected, tolerance = recorded(variant), TOLERANCES[variant.split("-")[0]]
    assert rows.keys() == expected.keys()
    for name, row in rows.items():
        assert row.dtype == expected[name].dtype
        np.testing.assert_allclose(
            row.astype(float), expected[name].astype(float), **tolerance, err_msg=name
        )


@pytest.mark.parametrize("variant", ["signature", *VARIANTS])
def test_fixed_files_give_the_recorded_values(variant):
    if variant in ("dinov2", "siglip"):
        pytest.importorskip("transformers", reason="needs the deep extra")
    assert_as_recorded(variant, computed(variant))


def test_an_index_stores_the_recorded_values(build, tmp_path):
    build(FOLDER / "images", tmp_path, descriptor="fusion")
    features, signatures = {}, {}
    for partition in View.open(Store.at(tmp_path)).partitions:
        names = [Path(os.fsdecode(path)).name for path in partition.table()["path"].to_pylist()]
        features.update(zip(names, partition.features(), strict=True))
        signatures.update(zip(names, partition.signatures(), strict=True))
    assert_as_recorded("fusion", features)
    assert_as_recorded("signature", signatures)
