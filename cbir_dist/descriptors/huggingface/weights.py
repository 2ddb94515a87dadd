"""Find a model's files, and prove that they are the ones that an index was built with."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cbir_dist.errors import UsageError
from cbir_dist.locations import reason_of

#: Data only. Pickled weights and a repository's own code are never fetched.
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
_TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
#: Smaller files are hashed every time.
_LARGE_BYTES = 20_000_000
#: File times can be this coarse, so a file that changed more recently could change again unseen.
_CLOCK_SECONDS = 2


class Weights(NamedTuple):
    #: As the user gave it.
    model: str
    folder: Path
    #: The hub's commit; empty for a folder.
    revision: str
    #: Of the weights and their configuration, and of the tokenizer if there is to be one.
    sha256: str
    with_tokenizer: bool


def latest_weights(model: str, with_tokenizer: bool) -> Weights:
    return _find(model, "", with_tokenizer, offline=False)


def recorded_weights(
    descriptor: str, model: str, revision: str, sha256: str, with_tokenizer: bool
) -> Weights:
    """Needs no network once the files are cached, and outlives new commits on the hub."""
    with suppress(UsageError):  # not yet cached, or not wholly
        if (weights := _find(model, revision, with_tokenizer, offline=True)).sha256 == sha256:
            return weights
    weights = _find(model, revision, with_tokenizer, offline=False)
    if weights.sha256 != sha256:
        raise UsageError(
            f"{model} holds other weights than the index was built with (SHA-256 "
            f"{weights.sha256[:12]}, not {sha256[:12]}); restore them, or describe every image "
            f"again with `cbir update INDEX --add-descriptor {descriptor} --change-descriptor`."
        )
    return weights


@contextmanager
def refusing_unsuitable(weights: Weights, what: str) -> Iterator[None]:
    """transformers raises many types of error for a model that cannot do the job."""
    try:
        yield
    except Exception as error:
        if type(error).__name__.endswith("MemoryError"):  # Python's or PyTorch's
            raise
        kind = "model of images and text" if weights.with_tokenizer else "vision model"
        raise UsageError(
            f"Cannot describe {what} with {weights.model}: {_one_line(error)}; choose a {kind} "
            "that transformers ships the code for, and a size and precision it accepts."
        ) from error


def _one_line(error: Exception) -> str:
    """The start of a library's message, which may run to paragraphs."""
    return reason_of(error)[:200]


def _find(model: str, revision: str, with_tokenizer: bool, offline: bool) -> Weights:
    patterns = _FILES + _TOKENIZER_FILES if with_tokenizer else _FILES
    if Path(model).is_dir():
        folder, revision = Path(model), ""
    elif Path(model).is_absolute() or model.startswith((".", "~")):
        raise UsageError(f"There is no model folder {model}; it must exist on every worker too.")
    else:
        folder = _download(model, revision, patterns, offline)
        revision = folder.name
    files = sorted(path for pattern in patterns for path in folder.glob(pattern))
    if folder / "config.json" not in files or not any(f.suffix == ".safetensors" for f in files):
        raise UsageError(
            f"{model} lacks config.json or model.safetensors; pickled weights are not loaded, "
            "so save the model again with `save_pretrained`."
        )
    if with_tokenizer and not {folder / name for name in _TOKENIZER_FILES} <= {*files}:
        raise UsageError(
            f"{model} lacks {' or '.join(_TOKENIZER_FILES)}; choose a model of images and text, "
            "such as SigLIP or CLIP, and save its tokenizer with it."
        )
    digest = hashlib.sha256()
    for path in files:
        try:
            digest.update(path.name.encode() + _file_sha256(path))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}; check your access.") from error
    return Weights(model, folder, revision, digest.hexdigest(), with_tokenizer)


def _file_sha256(path: Path) -> bytes:
    """A large file's hash is kept in the user's cache, and holds while the file is untouched.

    Like Git, this goes by the inode and its change time, which no program can set back.
    """
    from huggingface_hub import cached_assets_path

    status, memo = path.stat(), None
    if status.st_size >= _LARGE_BYTES and time.time() - status.st_ctime > _CLOCK_SECONDS:
        state = (
            path.resolve(),
            status.st_ino,
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
        )
        name = hashlib.sha256(repr(state).encode()).hexdigest()
        with suppress(OSError, ValueError):  # not hashed yet, or the cache is read-only
            memo = cached_assets_path("cbir-dist", "sha256") / name
            if len(digest := memo.read_bytes()) == hashlib.sha256().digest_size:
                return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if memo is not None:
        with suppress(OSError):
            memo.write_bytes(digest)
    return digest


def _download(model: str, revision: str, patterns: list[str], offline: bool) -> Path:
    """If the hub does not answer, the files in its client's cache will do."""
    from huggingface_hub import HfApi, constants, snapshot_download

    failure = None
    try:
        if not offline:  # `snapshot_download` would wait for ever on a hub that stays silent
            HfApi().model_info(
                model, revision=revision or None, timeout=constants.HF_HUB_ETAG_TIMEOUT
            )
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        failure, offline = error, True
    try:
        return Path(
            snapshot_download(
                model, revision=revision or None, allow_patterns=patterns, local_files_only=offline
            )
        )
    except Exception as error:
        fix = "check the name and the connection, or give a folder with --param model=FOLDER"
        if revision:  # for an index, a folder would be another model
            fix = (
                f"check the connection, or run `hf download {model} --revision {revision}` "
                f"elsewhere and copy that machine's cache to {constants.HF_HUB_CACHE}"
            )
        raise UsageError(
            f"Cannot get {model} from Hugging Face: {_one_line(failure or error)}; {fix}."
        ) from None  # the cause may show a proxy's password
