"""Run every race against a peer or a floor. docs/performance.md says what they need."""

import subprocess
import sys

from benchmarks.harness import hardware

RUNS = [
    ["decode"],
    ["describe"],
    ["dinov2"],
    ["sources"],
    ["indexing"],
    ["updates"],
    ["queries"],
    ["queries", "--count", "10000000", "--only", "fusion", "--only", "cdh"],
]

print(hardware(), flush=True)
failed = []
for name, *arguments in RUNS:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
