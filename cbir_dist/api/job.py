"""The re-index job: an update, a vacuum, and a report for whoever was not watching."""

from __future__ import annotations

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, get_args

from msgspec import structs

import cbir_dist
from cbir_dist.api.job_config import JobConfig, load_config
from cbir_dist.cluster import Cluster
from cbir_dist.errors import CbirError
from cbir_dist.locations import (
    PathLike,
    StorageOptions,
    absolute,
    protocol_of,
    reason_of,
    redact,
)
from cbir_dist.storage.output_file import FileKind, save_output, write_errors

if TYPE_CHECKING:
    from distributed import Client

Status = Literal["running", "ok", "incomplete", "failed"]
_MAX_REPORT_BYTES = 64 * 2**20


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. Like Ctrl-C, it passes through every `except Exception`."""


@contextmanager
def failing_on_sigterm() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM. Within this, `run_job` then reports a failure."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # a second one would cut the report short
        raise Terminated("stopped by SIGTERM")

    usual = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


@dataclass
class JobReport:
    """What a job did. docs/scheduling.md defines each field."""

    status: Status
    version: str
    started: str
    finished: str | None = None
    index: str | None = None
    update: dict[str, Any] | None = None
    vacuum: dict[str, Any] | None = None
    error: dict[str, str] | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def fail(self, error: BaseException) -> None:
        """The first error is the cause, so it is the one kept."""
        message = redact(str(error)) if isinstance(error, CbirError) else reason_of(error)
        self.status = "failed"
        self.error = self.error or {"type": type(error).__name__, "message": message}


def run_job(
    config: PathLike,
    *,
    report: PathLike | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    storage_options: StorageOptions = None,
) -> JobReport:
    """Run the update, and the vacuum, that a TOML file describes.

    Parameters
    ----------
    config : str or path
        The job file.
    report : str or path, optional
        A file or URL for the JSON report.
    client, scheduler, workers : optional
        As for `build`. They replace the file's cluster.
    storage_options : dict, optional
        They add to the file's.

    Returns
    -------
    JobReport
        A `CbirError` is recorded here and not raised, so check that `status` is "ok".
    """
    given = Cluster(client, scheduler, workers)
    outcome = JobReport("running", cbir_dist.__version__, _now())
    try:
        job = load_config(config, storage_options)
        outcome.index, storage_options = job.index, job.storage_options
        # Saved as "running" now, so that a killed process does not leave the last run's "ok".
        _save(outcome, report, storage_options)
        cluster = Cluster(None, job.scheduler, job.workers) if given == Cluster() else given
        _perform(job, cluster, outcome)
    except BaseException as error:
        outcome.fail(error)
        if not isinstance(error, CbirError | Terminated):
            raise
    finally:
        outcome.finished = _now()
        try:
            _save(outcome, report, storage_options)
        except Terminated:  # the work is over, so the report still holds
            _save(outcome, report, storage_options)
        except CbirError as error:
            outcome.fail(error)
    return outcome


def _perform(job: JobConfig, cluster: Cluster, outcome: JobReport) -> None:
    options = structs.asdict(job) | vars(cluster)  # the other keys are arguments of `update`
    del options["index"], options["sources"], options["vacuum"]
    if job.sources:
        update = cbir_dist.build(job.sources, job.index, **options)
    else:
        update = cbir_dist.update(job.index, **options)
    outcome.update = update.to_dict()
    if job.vacuum and update.complete:  # while storage is failing, old snapshots are worth most
        vacuumed = cbir_dist.vacuum(
            job.index, keep_days=job.vacuum.keep_days, storage_options=job.storage_options
        )
        outcome.vacuum = asdict(vacuumed)
    outcome.status = "ok" if update.complete else "incomplete"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _is_report(file: BinaryIO) -> bool:
    try:
        found = json.loads(file.read(_MAX_REPORT_BYTES))
    except (ValueError, RecursionError):
        return False
    return (
        isinstance(found, dict)
        and found.get("status") in get_args(Status)
        and found.keys() <= {field.name for field in fields(JobReport)}
    )


_REPORT = FileKind("report", (".json",), _is_report, streams=False)  # it is written twice


def _save(outcome: JobReport, location: PathLike | None, storage_options: StorageOptions) -> None:
    if location is None:
        return
    place, data = absolute(location), f"{json.dumps(outcome.to_dict(), indent=2)}\n".encode()
    if protocol_of(place) is None:
        with write_errors("the report", place):
            Path(place).resolve().parent.mkdir(parents=True, exist_ok=True)
    save_output(place, data, _REPORT, storage_options)
