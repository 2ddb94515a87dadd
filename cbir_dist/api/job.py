"""The re-index job: an update, a vacuum, and a report for whoever was not watching."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

import cbir_dist
from cbir_dist.api.job_config import JobConfig, load_config
from cbir_dist.cluster import Cluster
from cbir_dist.errors import CbirError
from cbir_dist.locations import (
    PathLike,
    StorageOptions,
    absolute,
    filesystem,
    protocol_of,
    reason_of,
    redact,
)

if TYPE_CHECKING:
    from distributed import Client

    from cbir_dist.api.writing import Options


@dataclass
class JobReport:
    """What a job did. docs/scheduling.md defines each field."""

    status: Literal["running", "ok", "incomplete", "failed"]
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
) -> JobReport:
    """Run the job that a TOML file describes, and write its JSON report to `report`.

    A `CbirError` is not raised but recorded, so check that the result's `status` is "ok".
    A cluster given here replaces the file's.
    """
    given = Cluster(client, scheduler, workers)
    outcome = JobReport("running", cbir_dist.__version__, _now())
    storage_options = None
    try:
        job = load_config(config)
        outcome.index, storage_options = job.index, job.storage_options
        # If this process is killed, the last run's "ok" must not pass for its own.
        _save(outcome, report, storage_options)
        cluster = Cluster(None, job.scheduler, job.workers) if given == Cluster() else given
        _perform(job, cluster, outcome)
    except BaseException as error:
        outcome.fail(error)
        if not isinstance(error, CbirError):
            raise
    finally:
        outcome.finished = _now()
        try:
            _save(outcome, report, storage_options)
        except CbirError as error:
            outcome.fail(error)
    return outcome


def _perform(job: JobConfig, cluster: Cluster, outcome: JobReport) -> None:
    options: Options = {
        "exclude": job.exclude,
        "descriptor": job.descriptor,
        "params": job.params,
        "refit": job.refit,
        "partition_size": job.partition_size,
        "storage_options": job.storage_options,
        "client": cluster.client,
        "scheduler": cluster.scheduler,
        "workers": cluster.workers,
    }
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


def _save(outcome: JobReport, location: PathLike | None, storage_options: StorageOptions) -> None:
    if location is None:
        return
    place, data = absolute(location), f"{json.dumps(outcome.to_dict(), indent=2)}\n".encode()
    try:
        if protocol_of(place) is None:
            _replace_file(Path(place).resolve(), data)
        else:
            files, path = filesystem(place, storage_options)
            files.pipe_file(path, data)
    except Exception as error:  # each storage library has its own root exception
        raise CbirError(
            f"Cannot write the report to {redact(place)}: {reason_of(error)}; choose another place."
        ) from error


def _replace_file(path: Path, data: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    if path.exists() and not path.is_file():  # the rename would replace a device or a pipe
        raise OSError("it is not a regular file")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
