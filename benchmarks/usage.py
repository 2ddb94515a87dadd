"""What a process has used. Workers import this, so it imports nothing large. Linux only."""

import time
from pathlib import Path
from typing import NamedTuple

#: Dask's watch on itself would add to the CPU time, the more so on a busy machine.
QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


class Usage(NamedTuple):
    #: Seconds.
    cpu: float
    #: Resident MB. `ru_maxrss` would include the parent's.
    peak: float


def usage():
    status = Path("/proc/self/status").read_text()
    return Usage(time.process_time(), int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
