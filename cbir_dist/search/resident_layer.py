"""A layer in memory: its directory, and those of its lists that queries have needed."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from cbir_dist.arrays import Array
from cbir_dist.metrics import Cosine
from cbir_dist.metrics.blocks import address_of
from cbir_dist.search.partition_cache import CacheSession
from cbir_dist.store import Store
from cbir_dist.store.layer_files import Directory, read_piece
from cbir_dist.store.records import Layer

#: The share of the cache that one layer's lists may take.
_MOST_OF_CACHE = 0.5


@dataclass
class _Loaded:
    addresses: Array
    size: int = 0
    #: What the addresses point into. A local file is mapped once, however many lists it gives.
    buffers: list[memoryview] = field(default_factory=list)
    mapped: dict[str, memoryview | None] = field(default_factory=dict)


class ResidentLayer:
    def __init__(self, store: Store, layer: Layer, session: CacheSession) -> None:
        self._store, self._layer, self._lock = store, layer, threading.Lock()
        directory, self._charge = Directory.read(store, layer), session.cache.charge
        self._pieces, self.centroids = directory.pieces, Cosine().table(0, directory.centroids)
        self.sizes, self.spreads = self._pieces["rows"].astype(np.int64), directory.spreads.copy()
        self.widest = float(self.spreads.max())
        self.reach = lru_cache(64)(directory.trials.reach)
        self._room = int(min(self._cost(self._pieces), _MOST_OF_CACHE * session.cache.budget))
        self.size = self._room + sum(array.nbytes for array in directory.centroids.values())
        self._loaded = _Loaded(np.zeros(len(self.sizes), np.int64))

    @classmethod
    def of(cls, store: Store, layer: Layer, session: CacheSession) -> "ResidentLayer":
        """It reads lists later on, so it belongs to one place and one set of credentials."""
        key = layer.directory.name, store.location, repr(store.storage_options)
        return session.cached(key, lambda: cls(store, layer, session), lambda held: held.size)

    def in_memory(self, wanted: Array | None = None) -> tuple[Array, object]:
        """When its room is used up it starts afresh. Scans under way keep what they have."""
        loaded = self._loaded
        if wanted is not None:
            with self._lock:
                missing = self._pieces[wanted[(loaded := self._loaded).addresses[wanted] == 0]]
                if loaded.size + self._cost(missing) > self._room:
                    loaded = self._loaded = _Loaded(np.zeros_like(loaded.addresses))
            self._load(loaded, wanted[loaded.addresses[wanted] == 0])
        return loaded.addresses, loaded

    def _load(self, loaded: _Loaded, numbers: Array) -> None:
        def read(piece: np.void) -> memoryview:
            name = self._layer.files[piece["file"]].name
            if self._store.is_local and name not in loaded.mapped:
                loaded.mapped[name] = self._store.read_if_present(name)
            return read_piece(self._store, name, piece, loaded.mapped.get(name))

        each = map if self._store.is_local else self._store.at_once
        for number, data in zip(numbers, each(read, self._pieces[numbers]), strict=True):
            with self._lock:
                if not loaded.addresses[number]:
                    loaded.buffers.append(data)
                    loaded.size += self._charge(len(data), self._store)
                    loaded.addresses[number] = address_of(np.frombuffer(data, np.uint8))

    def _cost(self, pieces: Array) -> int:
        return self._charge(int((pieces["stop"] - pieces["start"]).sum()), self._store)
