"""What every task of a run knows."""

import socket
from dataclasses import dataclass, field

import msgspec

from cbir_dist.cluster.connect import version_mismatch
from cbir_dist.errors import ClusterError
from cbir_dist.indexing.request import Request
from cbir_dist.indexing.specs import FeatureSpec
from cbir_dist.indexing.start import StartState
from cbir_dist.store import Store
from cbir_dist.store.store import new_name
from cbir_dist.version import __version__


@dataclass(frozen=True)
class TaskContext:
    store: Store
    #: The id in the index's marker. None in a dry run, which writes nothing.
    identity: str | None
    #: The snapshot that the run started from.
    base: int = 0
    #: The name and version of each column that every image is to have.
    columns: dict[str, str] = field(default_factory=dict)
    specs: tuple[FeatureSpec, ...] = ()
    client_version: str = __version__

    @property
    def is_dry_run(self) -> bool:
        return self.identity is None

    @property
    def is_first_build(self) -> bool:
        return not self.base

    @property
    def seconds_per_image(self) -> float:
        return sum(spec.descriptor.seconds_per_image for spec in self.specs)

    def checked_store(self) -> Store:
        """The store, if this worker may write to it. Workers can join at any time."""
        if self.client_version != __version__:
            raise version_mismatch(socket.gethostname(), __version__, self.client_version)
        if self.store.identity() != self.identity:
            raise ClusterError(
                f"A worker on {socket.gethostname()} does not see the index at "
                f"{self.store.location}; put it on S3, or on a disk that every worker mounts there."
            )
        return self.store


def open_for_writing(store: Store, start: StartState, request: Request) -> TaskContext:
    """Mark a new index as one, and store there what tasks will need of new descriptors."""
    if request.dry_run:
        return TaskContext(store, None, start.number, start.columns)
    identity = store.identity() or store.initialise()
    specs = tuple(_stored(store, spec) for spec in start.specs)
    return TaskContext(store, identity, start.number, start.columns, specs)


def _stored(store: Store, spec: FeatureSpec) -> FeatureSpec:
    assets, model = spec.assets, spec.model
    if spec.new_assets is not None:
        assets = store.write_bundle("assets", spec.new_assets)
    if (other := spec.model_source) is not None:
        file = store.write(new_name("models", ".npz"), other.store.read(other.record.model.file))
        model = msgspec.structs.replace(other.record.model, file=file, changes=0, pinned=True)
    return FeatureSpec(spec.descriptor, spec.fingerprint, assets, model)
