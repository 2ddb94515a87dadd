"""Run every race against a peer or a floor. See docs/internals/timings.md."""

import subprocess
import sys

import click

from benchmarks.harness import hardware


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="Of the races that take minutes.")
def main(rounds):
    print(hardware(), flush=True)
    failed = []
    for name, *arguments in (
        ["decode"],
        ["first_run"],
        ["describe"],
        ["dinov2"],
        ["siglip"],
        ["sources"],
        ["indexing", f"--rounds={rounds}"],
        ["updates", f"--rounds={rounds}"],
        ["shards", f"--rounds={rounds}"],
        ["serving"],
        ["audit"],
        ["daily_work"],
        ["approximate"],
        ["queries"],
        ["queries", "--count=10000000", "--only=fusion", "--only=cdh"],
    ):
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
