"""What every kind of source provides."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from cbir_dist.sources.listing import Listing

ListingTask: TypeAlias = Callable[[], Listing]


class Lister(Protocol):
    """Lists a source in pieces, so that the workers can share the job."""

    def begin(self) -> Listing:
        """What the client finds out alone, or only where to start."""

    def tasks_after(self, piece: Listing, threads: int) -> list[ListingTask]:
        """The tasks that go on from a piece. Only the first piece comes with its files."""
