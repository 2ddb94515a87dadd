"""The on-disk format: snapshots, segments, and the storage under them. See docs/format.md."""

from cbir_dist.store.records import Segment, Snapshot, Source
from cbir_dist.store.store import Store
from cbir_dist.store.view import Partition, View

__all__ = ["Partition", "Segment", "Snapshot", "Source", "Store", "View"]
