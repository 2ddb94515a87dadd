"""The scans are closures, which Numba can fail to find in its cache without saying so."""

import subprocess
import sys

SCANS = """
import numpy as np
from cbir_dist.metrics import Canberra, Cosine
from cbir_dist.metrics.parts import WeightedParts

vectors, kernels = np.eye(4, dtype=np.float32), []
for metric in (Cosine(), Canberra(), WeightedParts((4,), (1.0,), ("l1",))):
    metric.nearest(vectors, [(metric.layout(vectors), None)], 1)
    kernels.append(metric._kernels.scan)
"""


def test_a_new_process_loads_every_scan():
    exec(SCANS, {})
    script = (
        SCANS + "print([(len(k.stats.cache_hits), len(k.stats.cache_misses)) for k in kernels])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "[(1, 0), (1, 0), (1, 0)]\n"
