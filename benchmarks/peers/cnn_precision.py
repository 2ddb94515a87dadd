"""The precision of imagededup's network, with timm's weights, in the peers' environment: DATA."""

import sys
from pathlib import Path

import timm
import torch
from imagededup.utils.models import MobilenetV3
from PIL import Image


def precision(network, folder, k):
    """P@k in percent by cosine, with the query counted."""
    paths, batches = sorted(folder.glob("*/*.jpg")), []
    for start in range(0, len(paths), 8):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + 8]]
        batch = torch.stack([MobilenetV3.transform(image) for image in images])
        maps = network.forward_features(batch.contiguous(memory_format=torch.channels_last))
        batches.append(maps.mean((2, 3)))
    vectors = torch.nn.functional.normalize(torch.cat(batches))
    nearest = (vectors @ vectors.T).topk(k).indices.tolist()
    right = sum(paths[i].parent == paths[j].parent for i, row in enumerate(nearest) for j in row)
    return 100 * right / (k * len(paths))


if __name__ == "__main__":
    network = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    with torch.inference_mode():
        for name, k in (("corel1k", 20), ("corel10k", 12)):
            print(f"{name} P@{k}: {precision(network, Path(sys.argv[1], name), k):.1f}")
