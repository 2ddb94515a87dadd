"""The TOML file that describes a re-index job."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from cbir_dist.errors import UsageError
from cbir_dist.locations import PathLike, StorageOptions, absolute, reason_of, recordable

_MAX_BYTES = 1_000_000
Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Pattern = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class Vacuum(Struct, frozen=True, forbid_unknown_fields=True):
    # Less would delete the files of a run that overlaps this one.
    keep_days: Annotated[float, Meta(ge=1, le=36_500)] = 7


class JobConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """It has no key that confirms a removal or a new descriptor: those need a person."""

    index: Text
    sources: tuple[Text, ...] = ()
    exclude: tuple[Pattern, ...] | None = None
    format: Literal["files", "tar", "zip", "parquet"] | None = None
    image_column: Text | None = None
    vector_column: Text | None = None
    key: str | None = None
    quality: bool | None = None
    thumbnails: bool | None = None
    approximate: bool | None = None
    descriptor: Text | None = None
    add_descriptor: tuple[Text, ...] | Text = ()
    drop_descriptor: tuple[Text, ...] | Text = ()
    params: dict[str, Any] = {}
    refit: Literal["auto", "now", "never"] = "auto"
    max_failed: float = 0.01
    max_removed: float = 0.5
    max_bad: float | None = None
    partition_size: int | None = None
    scheduler: Text | None = None
    workers: int | None = None
    storage_options: dict[str, Any] = {}
    vacuum: Vacuum | None = None


def load_config(path: PathLike, storage_options: StorageOptions = None) -> JobConfig:
    """Read and check a file. Its relative paths start at its own folder."""
    file = Path(absolute(path))
    try:
        config = msgspec.convert(_read_toml(file), JobConfig)
    except msgspec.ValidationError as error:
        reason = reason_of(error).replace("`$.", "`").replace("`object", "`table")
        keys = (Vacuum if reason.endswith("`vacuum`") else JobConfig).__struct_fields__
        fix = f"the keys are {', '.join(keys)}" if "field `" in reason else "correct that value"
        raise UsageError(f"{file}: {reason.replace(' | null', '')}; {fix}.") from None

    for key, value in (storage_options or {}).items():
        old = config.storage_options.get(key)
        are_tables = isinstance(old, dict) and isinstance(value, dict)
        config.storage_options[key] = old | value if are_tables else value

    def locate(text: str) -> str:
        as_written = "://" in text or text.startswith("~")
        return recordable(text if as_written else file.parent / text)

    return replace(config, index=locate(config.index), sources=tuple(map(locate, config.sources)))


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {reason_of(error)}; give a TOML file.") from error
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{file} is over 1 MB; list many images in a catalogue instead.")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}; correct that line.") from None
