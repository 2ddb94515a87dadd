"""The pretrained weights, from a folder or from the Hugging Face hub."""

import hashlib
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

from cbir_dist.arrays import Array
from cbir_dist.descriptors.base import WeightsUnavailableError
from cbir_dist.errors import UsageError

REPOSITORY = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
COMMIT = "331fb803779522b685cf942e15f914fb6741c1eb"
FILE = "model.safetensors"
SHA256 = "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"
FOLDER_VARIABLE = "CBIR_HYBRID_WEIGHTS"
#: Seconds without progress after which a download is given up.
PATIENCE = 8.0
_ADDRESS = f"https://huggingface.co/{REPOSITORY}/resolve/{COMMIT}/{FILE}"
_LARGEST_FILE = 1 << 24
_SLOW = "Still downloading hybrid's weights (15 MB, once). `--descriptor fusion` needs none."
#: Where the file was, by the hub client's settings. Asking the client takes a quarter of a second.
_found: dict[frozenset[tuple[str, str]], Path] = {}


def read_tensors(folder: str | None) -> dict[str, Array]:
    """Only the hub's failure is a `WeightsUnavailableError`; a wrong folder is a mistake."""
    from safetensors.numpy import load

    if folder := folder or os.environ.get(FOLDER_VARIABLE):
        path = Path(folder).expanduser()
        try:
            data = _checked(path if os.path.isfile(path) else path / FILE)  # noqa: PTH113
        except OSError as error:
            raise UsageError(
                f"Cannot use the weights in {folder}: {error.strerror}; save {_ADDRESS} there."
            ) from error
    else:
        path = _found_or_downloaded()
        try:
            data = _checked(path)
        except OSError as error:
            raise WeightsUnavailableError(
                f"Cannot use hybrid's weights: {error.strerror}; delete {path.resolve()}, so "
                "that it is downloaded again."
            ) from error
    tensors: dict[str, Array] = load(data)
    return tensors


def _found_or_downloaded() -> Path:
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("HF_"))
    if settings not in _found or not _found[settings].exists():
        _found[settings] = downloaded()
    return _found[settings]


def downloaded() -> Path:
    """The file in the hub client's cache. Once it is there, the network is not used."""
    program = Path(__file__).with_name("download.py")
    notice = threading.Timer(1.25 * PATIENCE, logging.getLogger("cbir_dist").warning, [_SLOW])
    notice.start()
    try:
        process = subprocess.run(
            [sys.executable, "-P", program, REPOSITORY, FILE, COMMIT, f"{PATIENCE:g}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    finally:
        notice.cancel()
    output = os.fsdecode(process.stdout)
    if process.returncode:
        reason = output or process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise WeightsUnavailableError(
            f"Cannot download hybrid's weights from Hugging Face: {reason}; save {_ADDRESS} in a "
            f"folder and give --param weights=FOLDER, or use --descriptor fusion."
        )
    return Path(output)


def _checked(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(_LARGEST_FILE)
    if hashlib.sha256(data).hexdigest() != SHA256:
        raise OSError(0, f"{path.name} is incomplete or of another model")
    return data
