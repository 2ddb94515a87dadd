"""How often an edited copy of an indexed image finds that image first."""

import io
from statistics import mean

import click
from PIL import Image, ImageOps

import cbir_dist
from benchmarks.harness import CORES, Sample, data_folder, exit_on_misses, fresh, table, target
from cbir_dist.cluster import Cluster

DESCRIPTORS = ("cdh", "fusion", "hybrid")
COLLECTIONS = {
    "Corel-10K": ["corel10k"],
    "Corel-1000": ["corel1k"],
    # Four files alone would be too easy to tell apart.
    "camera files among Corel-1000": ["camera", "corel1k"],
}
BORDERS = ("white", "black", "grey", "red")
ROUNDS = 3


def halved(image, _):
    return image.resize((image.width // 2, image.height // 2))


def cropped(image, _):
    x, y = round(0.05 * image.width), round(0.05 * image.height)
    return image.crop((x, y, image.width - x, image.height - y))


def padded(image, number):
    x, y = round(0.1 * image.width), round(0.1 * image.height)
    return ImageOps.expand(image, (x, y, x, y), BORDERS[number % len(BORDERS)])


EDITS = {"half size": halved, "cropped 5% a side": cropped, "padded 10% a side": padded}
#: The least percentage for each edit.
TARGETS = {"cdh": (95, None, None), "fusion": (98, 90, 90), "hybrid": (98, 98, 98)}


def copy_of(path, edit, number):
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    edit(upright, number).save(buffer := io.BytesIO(), "JPEG", quality=75)
    return buffer.getvalue()


def found_first(index, originals, copies):
    """The percentage in each of ROUNDS interleaved samples."""
    hits = index.query(copies, k=1)
    right = [hit.path == str(path) for hit, path in zip(hits, originals, strict=True)]
    samples = [right[start::ROUNDS] for start in range(ROUNDS)]
    return Sample([100 * sum(sample) / len(sample) for sample in samples])


def judged(rates, least):
    return rates if least is None else f"{rates}; mean {target(mean(rates.values), at_least=least)}"


@click.command(help=__doc__)
@click.option("--queries", default=1000, type=click.IntRange(ROUNDS), show_default=True)
@click.argument("descriptors", nargs=-1, type=click.Choice(DESCRIPTORS))
def main(queries, descriptors):
    title = f"Originals found first, in %: median and range of {ROUNDS} samples"
    with (
        Cluster(workers=CORES).connect() as client,
        table(title, "collection", "queries", "descriptor", *EDITS) as row,
    ):
        for name, folders in COLLECTIONS.items():
            sources = [data_folder() / folder for folder in folders]
            paths = sorted(sources[0].rglob("*.jpg"))
            originals = paths[:: max(len(paths) // queries, 1)]
            copies = [
                [copy_of(path, edit, number) for number, path in enumerate(originals)]
                for edit in EDITS.values()
            ]
            for descriptor in descriptors or DESCRIPTORS:
                location = fresh("copies-index")
                cbir_dist.build(
                    sources, location, descriptor=descriptor, client=client, progress=False
                )
                index = cbir_dist.open_index(location, client=client)
                rates = [found_first(index, originals, edited) for edited in copies]
                cells = map(judged, rates, TARGETS[descriptor])
                row(name, str(len(originals)), f"`{descriptor}`", *cells)
    exit_on_misses()


if __name__ == "__main__":
    main()
