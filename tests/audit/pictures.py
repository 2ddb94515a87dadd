"""Faults to plant in a photograph, and sound pictures that could be mistaken for faulty ones."""

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageFont


def _blurred(image, random):
    """By 0.8 to 2.5% of the longer side: 1.5 to 4.7 pixels of Corel-10K's 187."""
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.008, 0.025) * max(image.size)))


def _shaken(image, random):
    """The camera moves along a line, in any direction, by 5 to 10% of the longer side."""
    length, angle = random.uniform(0.05, 0.1) * max(image.size), random.uniform(0, np.pi)
    margin, total = int(length / 2) + 1, 0
    padded = np.pad(np.asarray(image), ((margin, margin), (margin, margin), (0, 0)), "reflect")
    steps = np.linspace(-length / 2, length / 2, 2 * margin)
    for step in steps:
        top, left = (margin + round(step * way) for way in (np.sin(angle), np.cos(angle)))
        total += padded[top : top + image.height, left : left + image.width].astype(np.float32)
    return Image.fromarray(np.uint8(total / len(steps) + 0.5))


def _darkened(image, random):
    return ImageEnhance.Brightness(image).enhance(random.uniform(0.08, 0.3))


def _washed_out(image, random):
    return Image.blend(image, Image.new("RGB", image.size, "white"), random.uniform(0.65, 0.9))


def _burnt_out(image, random):
    """So much light that a half to four fifths of the pixels clip in some channel."""
    level = np.percentile(np.asarray(image).max(axis=2), random.uniform(20, 50))
    return ImageEnhance.Brightness(image).enhance(max(255 / max(level, 1), 2))


def _blanked(image, random):
    """One colour, with up to two levels of noise."""
    noise = random.normal(0, random.uniform(0, 2), (*image.size[::-1], 1))
    colour = random.choice([[0] * 3, [255] * 3, random.integers(0, 256, 3)])
    return Image.fromarray(np.uint8(np.clip(colour + noise, 0, 255)))


def _shrunk(image, random):
    image = image.copy()
    image.thumbnail([random.integers(16, 65)] * 2, Image.LANCZOS)
    return image


def _cut_to_a_strip(image, random):
    length = max(image.size)
    size = length, int(length / random.uniform(3.2, 8))
    return image.crop((0, 0, *(size if image.width == length else size[::-1])))


#: Each takes an image and a NumPy generator. The key is the issue, and how it is made.
FAULTS = {
    ("blurry", "out of focus"): _blurred,
    ("blurry", "shaken"): _shaken,
    ("dark", "dimmed"): _darkened,
    ("overexposed", "washed out"): _washed_out,
    ("overexposed", "burnt out"): _burnt_out,
    ("blank", "one colour"): _blanked,
    ("tiny", "shrunk"): _shrunk,
    ("odd-shape", "a strip"): _cut_to_a_strip,
}


def _colour(random, least=0, most=256):
    return tuple(random.integers(least, most, 3).tolist())


def _write(page, random, box, size, colour):
    """Fill a box with lines of made-up words."""
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    left, top, right, bottom = box
    for y in range(top, bottom - size, size * 3 // 2):
        letters = random.choice(list("etaoinshrdlucmp   "), int((right - left) / size * 2))
        draw.text(
            (left, y), "".join(letters[: int(len(letters) * random.uniform(0.6, 1))]), colour, font
        )


def product(photo, random):
    """A photograph's middle as an object on white. Some are pale, small, or cut by the frame."""
    side = int(random.choice([300, 600, 1000]))
    size = tuple(int(side * share) for share in random.uniform(0.15, 0.9, 2))
    thing, mask = photo.resize(size, Image.LANCZOS), Image.new("L", size)
    ImageDraw.Draw(mask).rounded_rectangle(
        (0, 0, *size), int(min(size) * random.uniform(0, 0.5)), 255
    )
    if random.random() < 0.25:
        thing = Image.blend(thing, Image.new("RGB", size, "white"), 0.6)
    page = Image.new("RGB", (side, side), (int(random.choice([255, 255, 250, 245])),) * 3)
    top = side - size[1] + 9 if random.random() < 0.2 else (side - size[1]) // 2
    page.paste(thing, ((side - size[0]) // 2, top), mask)
    return page


def document(_, random):
    """A page at 100 dots an inch, from a few lines to full. Half are scans, with uneven paper."""
    page = Image.new("RGB", (850, 1100), "white")
    box = 80, 90, 770, int(random.integers(200, 1000))
    _write(page, random, box, int(random.integers(12, 22)), "black")
    if random.random() < 0.5:
        paper = Image.fromarray(random.integers(238, 250, (3, 3), np.uint8))
        page = ImageChops.multiply(page, paper.resize(page.size, Image.BICUBIC).convert("RGB"))
    return page


def screenshot(_, random):
    """A title bar, a side bar and text, in a light or a dark theme."""
    paper, ink = ("white", "#222") if random.random() < 0.5 else ("#1e1e1e", "#d4d4d4")
    page = Image.new("RGB", (1280, 800), paper)
    bar = _colour(random) if paper == "white" else _colour(random, 30, 60)
    page.paste(bar, (0, 0, 1280, 50))
    page.paste("#eef" if paper == "white" else "#252526", (0, 50, 220, 800))
    _write(page, random, (16, 70, 200, 400), 14, ink)
    _write(page, random, (250, 80, 1000, int(random.integers(250, 780))), 15, ink)
    return page


def graphic(_, random):
    """A few flat shapes, as in a logo, a flag or a chart."""
    side = int(random.choice([128, 400, 1000]))
    paper = [(255, 255, 255), (0, 0, 0), _colour(random)][random.integers(3)]
    draw = ImageDraw.Draw(page := Image.new("RGB", (side, side), paper))
    for _ in range(random.integers(1, 6)):
        corner = random.uniform(0, 0.7, 2) * side
        box = [*corner, *(corner + random.uniform(0.1, 0.4, 2) * side)]
        ink = tuple((np.array(paper) + random.integers(100, 156, 3)).astype(np.uint8).tolist())
        (draw.ellipse if random.random() < 0.5 else draw.rectangle)(box, ink)
    return page


def night(photo, random):
    """A dim scene with lamps and lit windows."""
    page = ImageEnhance.Brightness(photo.resize((600, 400), Image.LANCZOS)).enhance(0.15)
    draw = ImageDraw.Draw(page)
    for x, y, side in random.uniform((0, 150, 2), (600, 350, 8), (random.integers(10, 80), 3)):
        draw.ellipse((x, y, x + side, y + side), (255, *_colour(random, 160)[1:]))
    return page


def small(photo, random):
    photo = photo.copy()
    photo.thumbnail([random.integers(24, 130)] * 2, random.choice([Image.LANCZOS, Image.BILINEAR]))
    return photo


#: Each takes a photograph and a NumPy generator, and gives a picture with no fault of its pixels.
SOUND = {make.__name__: make for make in (product, document, screenshot, graphic, night, small)}


def scene(seed, size=(192, 128)):
    """Overlapping discs with grain, which have a photograph's edges. `seed % 3` tints them."""
    random, large = np.random.default_rng(seed), (2 * size[0], 2 * size[1])
    draw = ImageDraw.Draw(page := Image.new("RGB", large, (90, 90, 90)))
    for radius in np.sort(random.uniform(0.15, 0.55, 120) ** 3 * large[0])[::-1]:
        colour = random.integers(0, 150) + random.integers(0, 30, 3) + 60 * np.eye(3)[seed % 3]
        draw.circle(random.uniform(0, large).tolist(), radius, tuple(map(int, colour)))
    grain = random.integers(0, 8, (*size[::-1], 1), np.uint8)
    return Image.fromarray(np.asarray(page.reduce(2)) + grain)
