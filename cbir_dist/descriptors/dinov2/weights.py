"""Find a model's files, and prove that they are the ones that an index was built with."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cbir_dist.errors import UsageError

#: Data only. Pickled weights and a repository's own code are never fetched.
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]


class Weights(NamedTuple):
    #: As the user gave it.
    model: str
    folder: Path
    #: The hub's commit; empty for a folder.
    revision: str
    #: Of the weights and their configuration.
    sha256: str


def latest_weights(model: str) -> Weights:
    return _find(model, revision="", offline=False)


def recorded_weights(model: str, revision: str, sha256: str) -> Weights:
    """Needs no network once the files are cached, and outlives new commits on the hub."""
    with suppress(UsageError):  # not yet cached, or not wholly
        if (weights := _find(model, revision, offline=True)).sha256 == sha256:
            return weights
    weights = _find(model, revision, offline=False)
    if weights.sha256 != sha256:
        raise UsageError(
            f"{model} holds other weights than the index was built with (SHA-256 "
            f"{weights.sha256[:12]}, not {sha256[:12]}); restore them, or describe every image "
            "again with `cbir update INDEX --change-descriptor`."
        )
    return weights


def one_line(error: Exception) -> str:
    """The start of a library's message, which may run to paragraphs."""
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__


def _find(model: str, revision: str, offline: bool) -> Weights:
    if Path(model).is_dir():
        folder, revision = Path(model), ""
    elif Path(model).is_absolute() or model.startswith((".", "~")):
        raise UsageError(f"There is no model folder {model}; it must exist on every worker too.")
    else:
        folder = _download(model, revision, offline)
        revision = folder.name
    files = sorted(path for pattern in _FILES for path in folder.glob(pattern))
    if folder / "config.json" not in files or not any(f.suffix == ".safetensors" for f in files):
        raise UsageError(
            f"{model} lacks config.json or model.safetensors; pickled weights are not loaded, "
            "so save the model again with `save_pretrained`."
        )
    digest = hashlib.sha256()
    for path in files:
        try:
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}; check your access.") from error
    return Weights(model, folder, revision, digest.hexdigest())


def _download(model: str, revision: str, offline: bool) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(
                model, revision=revision or None, allow_patterns=_FILES, local_files_only=offline
            )
        )
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        raise UsageError(
            f"Cannot get {model} from Hugging Face: {one_line(error)}; check the name and the "
            "connection, or give a folder with --param model=FOLDER."
        ) from error
