"""Large collections of distinct image files, made from the real photographs."""

import tarfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.harness import data_folder, fresh, work_folder

PER_FOLDER = 1000
#: For each kind, the collection that it is cut from and the size of a landscape crop.
KINDS = {"thumbnails": ("corel10k", 187, 126), "photos": ("corel1k", 384, 256)}
_SHIFTS = 10
#: Of the kind "overlays", every so many files is the one before it, saved at a lower quality.
COPY_EVERY = 50


def collection(kind, count):
    """A folder of `count` files, in folders of 1,000. It is made once."""
    root = work_folder() / f"{kind}-{count}"
    if not (root / ".done").exists():
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_write_files, kind, root, count), range(0, count, PER_FOLDER)))
        (root / ".done").touch()
    return root


def as_shards(folder):
    """A tar for each of its folders of 1,000."""
    (shards := fresh("shards")).mkdir()
    for part in folder.glob("*/"):
        with tarfile.open(shards / f"{part.name}.tar", "w") as archive:
            archive.add(part, part.name)
    return shards


def crop(kind, number):
    """JPEG bytes. Numbers differ in photograph, offset or mirroring; up to 200 a photograph."""
    variant, photo = divmod(number, len(_photographs(kind)))
    pixels = _enlarged(kind, photo)
    top, left = variant % _SHIFTS * 2, variant // _SHIFTS % _SHIFTS * 2
    height, width = (length - 2 * _SHIFTS for length in pixels.shape[:2])
    view = pixels[top : top + height, left : left + width]
    view = view[:, ::-1] if variant // _SHIFTS**2 % 2 else view
    return simplejpeg.encode_jpeg(np.ascontiguousarray(view), 85, colorsubsampling="420")


def overlay(number):
    """JPEG bytes of the mean of four thumbnails. Unlike crops, a million of them are distinct."""
    is_copy = number % COPY_EVERY == 1
    chosen = np.random.default_rng(number - is_copy).integers(len(_landscapes()), size=4)
    pixels = _landscapes()[chosen].sum(axis=0, dtype=np.uint16) // 4
    return simplejpeg.encode_jpeg(
        pixels.astype("u1"), 70 if is_copy else 85, colorsubsampling="420"
    )


def path_of(root, number):
    return root / f"{number // PER_FOLDER:04d}/{number:08d}.jpg"


@cache
def _photographs(kind):
    return sorted((data_folder() / KINDS[kind][0]).rglob("*.jpg"))


@cache
def _enlarged(kind, photo):
    image = Image.open(_photographs(kind)[photo]).convert("RGB")
    size = KINDS[kind][1:] if image.width >= image.height else KINDS[kind][:0:-1]
    return np.asarray(image.resize([length + 2 * _SHIFTS for length in size], Image.BICUBIC))


@cache
def _landscapes():
    size = KINDS["thumbnails"][1:]
    photographs = (Image.open(path).convert("RGB") for path in _photographs("thumbnails")[::2])
    return np.stack([image for image in photographs if image.size == size])


def _write_files(kind, root, count, start):
    """A numbered comment makes each file distinct, even where Corel has a photograph twice."""
    path_of(root, start).parent.mkdir(parents=True, exist_ok=True)
    make = {"camera": _camera_file, "overlays": overlay}.get(kind, partial(crop, kind))
    for number in range(start, min(start + PER_FOLDER, count)):
        data = make(number)
        path_of(root, number).write_bytes(data[:-2] + b"\xff\xfe\x00\x0a%08d" % number + data[-2:])


def _camera_file(_number):
    return (data_folder() / "camera/Canon EOS 450D.jpg").read_bytes()
