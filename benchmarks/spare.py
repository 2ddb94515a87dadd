"""Which files `cbir duplicates` spares: copies should be spare, and edited pictures never."""

import io
import itertools
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

import cbir_dist
from benchmarks.harness import data_folder, exit_on_misses, table, target
from cbir_dist.cluster import Cluster
from tests.duplicates.samples import COPIES, cropped, file_of, form

#: The sides of a page, and the size of its type, in pixels.
PAGES = [((620, 877), 12), ((850, 1100), 16), ((2480, 3508), 32)]
DIGITS = "one digit, type of 9 pixels or more", "one digit, smaller type"


def written(image, text, opacity):
    """With small type across the middle, in whichever of black and white shows there."""
    mask, middle = Image.new("L", image.size), (image.width // 2, image.height // 2)
    ImageDraw.Draw(mask).text(middle, text, opacity, ImageFont.load_default(16), "mm")
    ink = "white" if np.mean(image.crop(mask.getbbox())) < 128 else "black"
    return Image.composite(Image.new("RGB", image.size, ink), image, mask)


def recoloured(image):
    """With 12x12 pixels redder or greener, at the same luma."""
    pixels, y, x = np.array(image.convert("YCbCr")), image.height // 2, image.width // 2
    patch = pixels[y : y + 12, x : x + 12, 2]
    patch[:] = (patch.astype(int) + (30 if patch.mean() < 140 else -30)).clip(0, 255)
    return Image.frombytes("YCbCr", image.size, pixels.tobytes()).convert("RGB")


EDITS = {
    "captioned": lambda image: written(image, "No. 7", 255),
    "faint watermark": lambda image: written(image, "sample", 50),
    "recoloured patch": recoloured,
    "moved by a pixel": lambda image: image.transform(image.size, Image.AFFINE, (1, 0, 1, 0, 1, 0)),
    "cropped 2%": lambda image: cropped(image, 0.02, 0.02, 0.02, 0.02),
    "brightened 10%": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    "mirrored": ImageOps.mirror,
}


def photo_files(paths):
    """(part, kind, picture, bytes), where files of one picture are copies of each other."""
    for path in paths:
        part = (
            ("even", "odd")[int(path.parent.name) % 2] if path.parent.name.isdigit() else "camera"
        )
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        yield part, None, path, path.read_bytes()
        for kind, copy in COPIES.items():
            yield part, kind, path, copy(image)
        for kind, edit in EDITS.items():
            yield part, kind, (path, kind), file_of(edit(image), "JPEG", quality=80)


def form_files(pages):
    """One form with its copies, and forms one digit away that exist only as a copy of each kind."""
    for size, type_size in pages:
        page = form(8888, size, type_size)
        yield "forms", None, size, file_of(page)
        totals = (f"{'8' * n}{digit}{'8' * (3 - n)}" for digit in "036952417" for n in range(4))
        for kind, copy in COPIES.items():
            yield "forms", kind, size, copy(page)
            for total in itertools.islice(totals, 2):
                data = copy(form(total, size, type_size))
                reduced_type = type_size * Image.open(io.BytesIO(data)).width / size[0]
                yield "forms", DIGITS[reduced_type < 9], (size, total), data


def measure(client, files, folder):
    """By part and kind: how many files there are, and how many were judged rightly."""
    facts, files_in = {}, folder / "files"
    files_in.mkdir()
    for number, (part, kind, picture, data) in enumerate(files):
        path = files_in / f"{number}.{Image.open(io.BytesIO(data)).format.lower()}"
        path.write_bytes(data)
        facts[os.fspath(path)] = part, kind, picture
    cbir_dist.build(files_in, folder / "index", descriptor="fusion", client=client, progress=False)
    before = sum(client.run(time.process_time).values())
    rows = cbir_dist.open_index(folder / "index", client=client).duplicates().records()
    seconds = sum(client.run(time.process_time).values()) - before
    print(f"{len(facts):,} files, {len(rows):,} in groups, {seconds:.0f} s of the workers' CPU")
    originals = {row["path"]: row["copy_of"] for row in rows if row["copy_of"]}
    standing_in = {}
    for original in originals.values():
        standing_in.setdefault(facts[original][2], original)
    reasons = {row["path"]: row["reason"] for row in rows}
    total, right, missed = Counter(), Counter(), Counter()
    for path, (part, kind, picture) in facts.items():
        original = originals.get(path)
        lost = original is not None and facts[original][2] != picture
        total[part, kind] += 1
        if kind in (*EDITS, *DIGITS):
            right[part, kind] += not lost
        elif original or standing_in.get(picture) == path:
            # One file of each picture has to be kept, and it need not be the first one made.
            right[part, kind] += not lost
        else:
            missed[f"{part}, {kind}: {reasons.get(path, 'not grouped')}"] += 1
        if lost:
            print(f"Wrongly spare: {facts[path]} for {facts[original]}")
    print("Copies kept:", *(f"{n} {what}" for what, n in sorted(missed.items())), sep="\n  ")
    return total, right


@click.command(help=__doc__)
@click.option("--photos", default=200, help="How many of Corel-10K.")
@click.option("--large/--no-large", default=True, help="Add camera files and a 300 dpi form.")
def main(photos, large):
    paths = sorted((data_folder() / "corel10k").glob("*/*"))[7 :: 10_000 // photos]
    paths += sorted((data_folder() / "camera").iterdir()) if large else []
    files = itertools.chain(photo_files(paths), form_files(PAGES if large else PAGES[:-1]))
    with Cluster(workers=1).connect() as client, tempfile.TemporaryDirectory() as folder:
        total, right = measure(client, files, Path(folder).resolve())
    parts = list(dict.fromkeys(part for part, _ in total))
    for title, kinds, least in (
        ("Copies spare", [None, *COPIES], 95),
        ("Distinct kept", [*EDITS, *DIGITS], 100),
    ):
        with table(title, "", *parts) as row:
            for name, chosen in [*((kind or "original", [kind]) for kind in kinds), ("all", kinds)]:
                sums = [[sum(c[part, k] for k in chosen) for c in (right, total)] for part in parts]
                row(name, *(f"{good} of {count}" if count else "" for good, count in sums))
        print("\nIn all, %:", target(100 * np.divide(*np.sum(sums, axis=0)), at_least=least))
    exit_on_misses()


if __name__ == "__main__":
    main()
