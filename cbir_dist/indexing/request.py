"""What the caller asks of a run."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from cbir_dist.errors import UsageError
from cbir_dist.store import View

Refit: TypeAlias = Literal["auto", "now", "never"]
MAX_PARTITION_SIZE = 100_000


@dataclass(frozen=True)
class Request:
    #: Locations of sources to add, and DataFrames by name: loaded, unless they hold vectors.
    sources: tuple[str, ...] = ()
    dataframes: dict[str, Any] = field(default_factory=dict)
    #: None keeps the patterns that are recorded.
    exclude: tuple[str, ...] | None = None
    #: None keeps the key column that is recorded, and "" goes back to paths.
    key: str | None = None
    #: How to read the new sources. By default their names and contents decide.
    format: str | None = None
    image_column: str | None = None
    vector_column: str | None = None
    #: The format of each new folder in which a listing has found shards and no image.
    found_formats: dict[str, str] = field(default_factory=dict)
    descriptor: str | None = None
    add_descriptors: tuple[str, ...] = ()
    drop_descriptors: tuple[str, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    change_descriptor: bool = False
    model_from: View | None = None
    #: Whether to keep these columns. None leaves an existing index as it is.
    quality: bool | None = None
    thumbnails: bool | None = None
    #: Whether to keep inverted lists. None likewise.
    approximate: bool | None = None
    refit: Refit = "auto"
    max_failed: float = 0.01
    max_removed: float = 0.5
    #: None is a tenth, or five images if that is more.
    max_bad: float | None = None
    allow_removal: bool = False
    repair: bool = False
    dry_run: bool = False
    partition_size: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.refit not in get_args(Refit):
            raise UsageError(f"refit must be auto, now or never, not {self.refit!r}.")
        if self.format not in (None, "files", "tar", "zip", "parquet"):
            raise UsageError(f"format must be files, tar, zip or parquet, not {self.format!r}.")
        if self.image_column and self.vector_column:
            raise UsageError("Give either an image column or a vector column, not both.")
        for name in ("max_failed", "max_removed", *["max_bad"] * (self.max_bad is not None)):
            if not (isinstance(share := getattr(self, name), Real) and 0 <= float(share) <= 1):
                raise UsageError(f"{name} is a share from 0 to 1, not {share!r}.")
        size = self.partition_size
        if size is not None and not (isinstance(size, Integral) and 0 < size <= MAX_PARTITION_SIZE):
            raise UsageError(
                f"The partition size must be from 1 to {MAX_PARTITION_SIZE:,}, not {size!r}."
            )
        if self.model_from is not None and self.refit == "now":
            raise UsageError("A model is either borrowed or refitted; drop one of the two options.")
