"""A program that prints where a file of the Hugging Face hub is cached, and fetches it if need be.

Its arguments are the repository, the file, the commit, and the seconds to wait for more bytes. On
failure it prints the reason. It is a process of its own because the hub's client cannot be
interrupted, and may wait and retry for hours. It imports nothing of this package, to start quickly.
"""

import os
import sys
import threading
from typing import Any, NoReturn


def _finish(status: int, line: str) -> NoReturn:
    os.write(sys.stdout.fileno(), os.fsencode(line))
    os._exit(status)


def main(repository: str, file: str, commit: str, patience: str) -> None:
    os.environ["HF_HUB_DISABLE_XET"] = "1"  # that protocol tells of progress only now and then
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from tqdm import tqdm

    # Even for a file that it has, `hf_hub_download` may first ask the hub about other things.
    if isinstance(cached := try_to_load_from_cache(repository, file, revision=commit), str):
        _finish(0, cached)

    constants.DOWNLOAD_CHUNK_SIZE = 1 << 15  # progress is told by the chunk, which is 10 MB
    moved = threading.Event()

    class Progress(tqdm):  # type: ignore[misc, unused-ignore]
        def update(self, n: Any = 1) -> None:
            moved.set()

    def watch() -> None:
        while moved.wait(float(patience)):
            moved.clear()
        _finish(1, f"nothing arrived for {patience} s")

    threading.Thread(target=watch, daemon=True).start()
    try:
        path = hf_hub_download(repository, file, revision=commit, tqdm_class=Progress)
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        # Their messages can hold signed addresses and a proxy's password.
        cause = error.__cause__ or error
        response = getattr(cause, "response", None)
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        _finish(1, reason if response is None else f"HTTP status {response.status_code}")
    _finish(0, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
