"""How the files beside this one were written, by the real tools, from the tests' own pictures.

It needs img2dataset, webdataset, datasets and clip-retrieval, which the tests themselves do not.
"""

import shutil
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from pathlib import Path
from runpy import run_path

import datasets
import img2dataset
import numpy as np
import webdataset

from tests.support import CLASSES, encoded, picture

HERE = Path(__file__).parent
IMAGES = [encoded(picture(seed)) for seed in range(6)]


def with_img2dataset(form):
    with tempfile.TemporaryDirectory() as folder:
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            lines = ["url,caption"]
            for seed, data in enumerate(IMAGES):
                Path(folder, f"{seed}.jpg").write_bytes(data)
                lines.append(f"http://127.0.0.1:{server.server_port}/{seed}.jpg,picture {seed}")
            Path(folder, "urls.csv").write_text("\n".join(lines))
            img2dataset.download(
                f"{folder}/urls.csv",
                output_folder=str(HERE / f"img2dataset-{form}"),
                input_format="csv",
                caption_col="caption",
                output_format=form,
                number_sample_per_shard=3,
                resize_mode="no",
                disable_all_reencoding=True,
                thread_count=1,
            )
            server.shutdown()


if __name__ == "__main__":
    for folder in HERE.glob("*/"):
        shutil.rmtree(folder, ignore_errors=True)
    with_img2dataset("webdataset")
    with_img2dataset("parquet")

    (HERE / "webdataset").mkdir()
    with webdataset.ShardWriter(str(HERE / "webdataset/%03d.tar"), maxcount=3) as writer:
        for seed, data in enumerate(IMAGES):
            sidecars = {"cls": seed % 3, "txt": f"picture {seed}", "json": {"score": seed / 2}}
            writer.write({"__key__": f"train/{seed:04d}", "jpg": data, **sidecars})

    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=list(CLASSES))}
    images = [{"bytes": data, "path": f"{seed}.jpg"} for seed, data in enumerate(IMAGES)]
    rows = {"image": images, "label": [0, 1, 2, 0, 1, -1]}
    table = datasets.Dataset.from_dict(rows, features=datasets.Features(features))
    table.to_parquet(HERE / "datasets/train.parquet", batch_size=2)

    # Only its writer is loaded: the package itself imports PyTorch.
    source = distribution("clip-retrieval").locate_file("clip_retrieval/clip_inference/writer.py")
    vectors = np.random.default_rng(0).standard_normal((6, 8)).astype(np.float16)
    for part in range(2):
        writer = run_path(source)["NumpyWriter"](
            part, str(HERE / "clip-retrieval"), True, True, False, 2
        )
        rows = range(3 * part, 3 * part + 3)
        names = {
            "image_filename": [f"/photos/{row}.jpg" for row in rows],
            "text": [f"picture {row}" for row in rows],
        }
        writer({"image_embs": vectors[rows], "text_embs": -vectors[rows], **names})
        writer.flush()
