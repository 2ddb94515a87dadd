"""What `cbir audit` finds and how fast, beside cleanvision. See docs/internals/audit.md."""

import json
import os
import time
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import pandas as pd
from msgspec.structs import asdict, replace
from PIL import Image

import cbir_dist
from benchmarks.harness import (
    CBIR,
    CORES,
    data_folder,
    exit_on_misses,
    fresh,
    run,
    seconds,
    side_by_side,
    table,
    target,
    work_folder,
)
from benchmarks.inputs import collection
from benchmarks.vectors import Derived
from cbir_dist.attributes.quality import VERSION, quality
from cbir_dist.descriptors import get_descriptor
from cbir_dist.images.decode import decode
from cbir_dist.store import Store, history
from cbir_dist.store.records import QUALITY, Column
from tests.audit.pictures import FAULTS, SOUND

#: cleanvision's name for each of our issues.
THEIRS = {
    "blurry": "blurry",
    "dark": "dark",
    "overexposed": "light",
    "blank": "low_information",
    "tiny": "odd_size",
    "odd-shape": "odd_aspect_ratio",
}
SPLITS = ("even", "odd")
_PLANTED, _MADE = 250, 100


def corel(split=None):
    paths = sorted((data_folder() / "corel10k").glob("*/*.jpg"))
    return [p for p in paths if split in (None, SPLITS[int(p.parent.name) % 2])]


def cleanvision(folder, *types):
    script = Path(__file__).parent / "peers/cleanvision_audit.py"
    return json.loads(run(os.environ["CBIR_PEER_PYTHON"], script, folder, CORES, *types))


def write_pictures(folder, make, photos, count, random):
    folder.mkdir(parents=True)
    for number in random.choice(len(photos), count, replace=False):
        picture = make(Image.open(photos[number]).convert("RGB"), random)
        picture.save(folder / f"{number}.jpg", quality=int(random.integers(70, 96)))


def flagged(folder):
    """For us and for cleanvision, the paths with each issue, by the name of their folder."""
    location, ours, theirs = fresh("audit-index"), defaultdict(set), defaultdict(set)
    cbir_dist.build(folder, location, descriptor="hybrid", progress=False)
    for row in cbir_dist.open_index(location).audit():
        ours[Path(row["path"]).parent.name, row["issue"]].add(row["path"])
    found = cleanvision(folder, *THEIRS.values())
    for issue, name in THEIRS.items():
        for path in found[name]:
            theirs[Path(path).parent.name, issue].add(path)
    return ours, theirs


def percent(found, folder, issues, count):
    return 100 * len(set().union(*(found[folder, issue] for issue in issues))) / count


def faults():
    """The limits were chosen on the even classes."""
    for split in SPLITS:
        folder, photos, random = fresh("audit-faults"), corel(split), np.random.default_rng(1)
        (folder / "clean").mkdir(parents=True)
        for path in photos:
            (folder / "clean" / path.name).write_bytes(path.read_bytes())
        for (_, how), plant in FAULTS.items():
            write_pictures(folder / how, plant, photos, _PLANTED, random)
        ours, theirs = flagged(folder)
        with table(
            f"Corel-10K's {split} classes, % flagged", "images", "audit", "cleanvision"
        ) as row:
            for issue, how in FAULTS:
                our, their = (percent(f, how, [issue], _PLANTED) for f in (ours, theirs))
                row(f"{issue}: {how}", target(our, at_least=max(95, their)), their)
            our, their = (percent(f, "clean", THEIRS, len(photos)) for f in (ours, theirs))
            row("clean, any of those", target(our, at_most=min(1, their)), their)
            everything = percent(ours, "clean", [*THEIRS, "outlier"], len(photos))
            row("clean, with outliers", target(everything, at_most=1), "")


def sound():
    """Pictures that only look faulty. A small one may be tiny, which is not counted."""
    folder, random = fresh("audit-sound"), np.random.default_rng(1)
    photos = sorted((data_folder() / "corel1k").glob("*/*.jpg"))
    for name, make in SOUND.items():
        write_pictures(folder / name, make, photos, _MADE, random)
    (folder / "camera").mkdir()
    for path in (data_folder() / "camera").iterdir():
        (folder / "camera" / path.name).write_bytes(path.read_bytes())
    ours, theirs = flagged(folder)
    with table("Sound pictures, % with a fault of pixels", "kind", "audit", "cleanvision") as row:
        for name in (*SOUND, "camera"):
            count, issues = len(list((folder / name).iterdir())), list(THEIRS)[:4]
            our, their = (percent(found, name, issues, count) for found in (ours, theirs))
            row(name, target(our, at_most=3 if name in ("screenshot", "graphic") else 1), their)


def labels():
    """2% of the labels are changed to another class at random, ten times over."""
    paths, location = corel(), fresh("audit-index")
    true = np.array([int(path.parent.name) for path in paths])
    frame = pd.DataFrame({"path": map(str, paths), "true": true, "half": true % 2})
    scopes = {"even": "half = 0", "odd": "half = 1", "all": None}
    for trial in range(10):
        random = np.random.default_rng(trial)
        is_flipped = random.permutation(len(true)) < 0.02 * len(true)
        frame[f"all{trial}"] = (true + is_flipped * random.integers(1, 100, len(true))) % 100
        within = (true + is_flipped * 2 * random.integers(1, 50, len(true))) % 100
        frame[f"even{trial}"] = frame[f"odd{trial}"] = within
    cbir_dist.build(frame, location, descriptor="hybrid", progress=False)
    index = cbir_dist.open_index(location)
    headings = "flipped among the top", "rightly suggested", "flipped listed", "others listed"
    with table("Wrong labels in Corel-10K, %", "classes", *headings) as row:
        for scope, where in scopes.items():
            own = frame.query(where.replace("=", "==")) if where else frame
            trials = [_label_figures(index, own, f"{scope}{n}", where) for n in range(10)]
            top, *rest = np.mean(trials, axis=0) * 100
            row(scope, target(top, at_least=90), *rest)


def _label_figures(index, frame, column, where):
    found = index.audit(column, where=where).to_pandas().query("issue == 'mislabelled'")
    flips, is_right = (frame[column] != frame["true"]).sum(), found[column] != found["true"]
    suggested = (found["suggested"].astype(int) == found["true"])[is_right].mean()
    others = (~is_right).sum() / (len(frame) - flips)
    return is_right[:flips].sum() / flips, suggested, is_right.sum() / flips, others


def cost():
    fusion = get_descriptor("fusion")
    extract = fusion.extractor({})
    headings = "decoding", "describing", "measuring", "% of decoding and describing"
    with table("CPU µs an image, with `fusion`", "images", *headings) as row:
        for name, step in (("corel10k", 10), ("corel1k", 1)):
            files = [p.read_bytes() for p in sorted((data_folder() / name).glob("*/*.jpg"))[::step]]
            times = np.zeros((len(files), 4))
            for own, data in zip(times, files, strict=True):
                own[0] = time.process_time()
                pixels = decode(data, fusion.working_pixels).pixels
                own[1] = time.process_time()
                quality(pixels)
                own[2] = time.process_time()
                extract([pixels])
                own[3] = time.process_time()
            decoding, measuring, describing = np.median(np.diff(times), axis=0) * 1e6
            share = 100 * measuring / (decoding + describing)
            row(name, decoding, describing, measuring, target(share, at_most=8))


def race(count, rounds):
    folder = collection("photos", count)

    def ours():
        location = fresh("audit-index")
        run(*CBIR, "index", folder, "--to", location, "--workers", CORES)
        run(*CBIR, "audit", location, "--csv", "--workers", CORES)

    took = side_by_side(
        rounds, ours=lambda: seconds(ours), theirs=lambda: seconds(cleanvision, folder)
    )
    headings = "index and audit, s", "cleanvision, s", "times as fast"
    with table(f"Whole processes on {CORES} cores", "photographs", *headings) as row:
        row(count, *took.values(), target(took["theirs"].median / took["ours"].median, at_least=3))


def million(count):
    """Rows with sizes, blended `hybrid` vectors and real measures, in folders of 1,000."""
    cbir_dist.build(data_folder() / "corel10k", work_folder() / "corel10k-hybrid", quality=True)
    derived = Derived("hybrid")
    location = _with_measures(derived, derived.write_index(derived.blocks(count)))
    with table(f"`cbir audit` of {count:,} images", "options", "rows", "seconds") as row:
        for options in ([], ["--label", "folder"]):
            out = work_folder() / "audit.parquet"
            took = seconds(
                run, *CBIR, "audit", location, *options, "--out", out, "--workers", CORES
            )
            rows = len(pd.read_parquet(out, columns=["issue"]))
            row(" ".join(options) or "none", rows, target(took, at_most=60 * count / 1e6))
    fresh("derived")


def _with_measures(derived, location):
    real = np.concatenate([partition.quality() for partition in derived.view.partitions])
    head, random = history.head(store := Store.at(location)), np.random.default_rng(0)
    segments = []
    for segment in head.segments:
        stored = store.write_array(
            f"{segment.folder}/quality.zarr", random.choice(real, segment.images)
        )
        segments.append(
            replace(segment, columns={QUALITY: Column(**asdict(stored), version=VERSION)})
        )
    history.commit(store, head.number, replace(head, segments=tuple(segments)), "update")
    return location


PARTS = ("faults", "sound", "labels", "cost", "race", "million")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--photos", default=10_000, help="In the race.")
@click.option("--rounds", default=1, help="Of the race.")
@click.option("--rows", default=1_000_000, help="In the large index.")
def main(parts, photos, rounds, rows):
    arguments = {"race": (photos, rounds), "million": (rows,)}
    for part in parts or PARTS:
        globals()[part](*arguments.get(part, ()))
    exit_on_misses()


if __name__ == "__main__":
    main()
