"""imagededup and ImageHash on a folder, in their own environment: PEER FOLDER CORES."""

import sys
import time
from multiprocessing import Pool
from pathlib import Path


def imagededup_phash(folder, cores):
    from imagededup.methods import PHash

    return PHash(verbose=False).encode_images(folder, recursive=True, num_enc_workers=cores)


def imagededup_cnn(folder, cores):
    """Its default network. The weights stay random, which costs the same and needs no download."""
    import torch
    from imagededup.methods import CNN
    from torchvision import models

    torch.set_num_threads(cores)
    untrained = models.mobilenet_v3_small()
    models.mobilenet_v3_small = lambda **_: untrained
    network, start = CNN(verbose=False), time.perf_counter()
    encodings = network.encode_images(folder, recursive=True, num_enc_workers=cores)
    print(len(encodings) / (time.perf_counter() - start))
    return encodings


def _phash(path):
    import imagehash
    from PIL import Image

    return imagehash.phash(Image.open(path))


def imagehash_loop(folder, cores):
    with Pool(cores) as pool:
        return pool.map(_phash, list(Path(folder).rglob("*.jpg")), 256)


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (imagededup_phash, imagededup_cnn, imagehash_loop)}
    print(len(peers[sys.argv[1]](sys.argv[2], int(sys.argv[3]))))
