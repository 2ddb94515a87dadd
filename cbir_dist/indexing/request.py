"""What the caller asks of a run."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

import pyarrow as pa

from cbir_dist.errors import UsageError
from cbir_dist.store import View

Refit: TypeAlias = Literal["auto", "now", "never"]
MAX_PARTITION_SIZE = 100_000


@dataclass(frozen=True)
class Request:
    #: Locations of folders and catalogues to add, and loaded DataFrames by name.
    sources: tuple[str, ...] = ()
    dataframes: dict[str, pa.Table] = field(default_factory=dict)
    #: None keeps the patterns that are recorded.
    exclude: tuple[str, ...] | None = None
    #: None keeps the key column that is recorded, and "" goes back to paths.
    key: str | None = None
    descriptor: str | None = None
    add_descriptors: tuple[str, ...] = ()
    drop_descriptors: tuple[str, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    change_descriptor: bool = False
    model_from: View | None = None
    refit: Refit = "auto"
    allow_removal: bool = False
    repair: bool = False
    dry_run: bool = False
    partition_size: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.refit not in get_args(Refit):
            raise UsageError(f"refit must be auto, now or never, not {self.refit!r}.")
        size = self.partition_size
        if size is not None and not (isinstance(size, Integral) and 0 < size <= MAX_PARTITION_SIZE):
            raise UsageError(
                f"The partition size must be from 1 to {MAX_PARTITION_SIZE:,}, not {size!r}."
            )
        if self.model_from is not None and self.refit == "now":
            raise UsageError("A model is either borrowed or refitted; drop one of the two options.")
