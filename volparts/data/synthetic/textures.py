"""A fixed bank of pictures to paint with: procedural ones, and crops of scikit-image's samples."""

import string
from collections.abc import Callable
from functools import cache, lru_cache

import cv2
import numpy as np
import skimage.data
from jaxtyping import Float, UInt8
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

SIDE = 256
BANK = 300  # textures of each kind
# The demo photo, `coffee`, must stay out of this list.
SAMPLES = [
    *2 * ["astronaut", "chelsea", "rocket"],
    *[
        "brick",
        "camera",
        "coins",
        "grass",
        "gravel",
        "hubble_deep_field",
        "immunohistochemistry",
        "moon",
        "page",
        "text",
    ],
]

Texture = Float[np.ndarray, "side side 3"]


def texture(rng: Generator, *kinds: str) -> Texture:
    """Make a texture of one of the kinds, with its colours shuffled."""
    picture = _banked(kinds[rng.integers(len(kinds))], int(rng.integers(BANK)))
    mixing = np.eye(3)[rng.permutation(3)] if rng.random() < 0.35 else np.eye(3)
    mixing += rng.random() ** 3 * (1 / 3 - mixing)
    return cv2.transform(picture.astype(np.float32), mixing / 255)


def colour(rng: Generator) -> Float[np.ndarray, " 3"]:
    """Whites, greys and blacks are as common as they are among real objects."""
    choice = rng.random()
    if choice < 0.4:
        grey = rng.uniform(0.8, 1) if choice < 0.2 else rng.uniform(0.03, 0.2) if choice < 0.29 else rng.random()
        return (grey * rng.uniform(0.93, 1, 3)).astype(np.float32)
    hue = rng.uniform(0, 70) if rng.random() < 0.4 else rng.uniform(0, 360)
    hsv = np.array([[[hue, rng.uniform(0.15, 1), rng.uniform(0.3, 1)]]], np.float32)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0]


def noise(rng: Generator, side: int, roughness: float, stretch: int = 1) -> Float[np.ndarray, "side side"]:
    """Make fractal noise of unit spread. `roughness` is each octave's strength relative to the one before."""
    total = np.zeros((side, side), np.float32)
    for octave in range(1, int(np.log2(side))):
        grid = rng.standard_normal((min(2**octave * stretch, side), 2**octave), np.float32)
        total += roughness**octave * cv2.resize(grid, (side, side), interpolation=cv2.INTER_CUBIC)
    return (total - total.mean()) / total.std()


@lru_cache(maxsize=4096)
def _banked(kind: str, index: int) -> UInt8[np.ndarray, "side side 3"]:
    rng = np.random.default_rng([list(KINDS).index(kind), index])
    return (KINDS[kind](rng).clip(0, 1) * 255).astype(np.uint8)


@cache
def _sample(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _photo(rng: Generator) -> Texture:
    sample = _sample(SAMPLES[rng.integers(len(SAMPLES))])
    side = min(sample.size) * rng.uniform(0.3, 1)
    left, top = rng.uniform(0, np.array(sample.size) - side)
    return np.asarray(sample.resize((SIDE, SIDE), box=(left, top, left + side, top + side)), np.float32) / 255


def _mottled(rng: Generator) -> Texture:
    """Make stone, cloud, cloth or, when stretched, wood."""
    field = noise(rng, SIDE, rng.uniform(0.5, 1.3), rng.choice([1, 1, 8, 24]))[..., None]
    first = colour(rng)
    second = colour(rng) if rng.random() < 0.4 else first * rng.uniform(0.4, 0.9)
    return first + (second - first) * (0.5 + 0.5 * np.tanh(field * rng.uniform(0.3, 2)))


def _landscape(rng: Generator) -> Texture:
    """Make layers with ragged skylines."""
    picture = _mottled(rng)
    rows = np.arange(SIDE)[:, None]
    for level in np.sort(rng.uniform(40, 230, rng.integers(1, 5))):
        skyline = level + noise(rng, SIDE, rng.uniform(0.3, 0.7))[0] * rng.uniform(0, 25)
        layer = _photo(rng) * colour(rng) if rng.random() < 0.4 else _mottled(rng)
        picture = np.where((rows > skyline)[..., None], layer, picture)
    return picture


def _pattern(rng: Generator) -> Texture:
    """Make stripes, checks, planks, tiles or dots."""
    x, y = np.mgrid[:SIDE, :SIDE] / rng.uniform(6, 70, (2, 1, 1)) % 1
    duty = rng.uniform(0.05, 0.5)
    masks = [
        x < duty,
        y < duty,
        (x < 0.5) ^ (y < 0.5),
        (x < duty / 3) | (y < duty / 3),
        np.hypot(x - 0.5, y - 0.5) < duty,
    ]
    mask = cv2.GaussianBlur(masks[rng.integers(len(masks))].astype(np.float32), (3, 3), 0)[..., None]
    return mask * colour(rng) + (1 - mask) * _mottled(rng)


def _ink(rng: Generator) -> tuple[int, ...]:
    return tuple(int(value) for value in colour(rng) * 255)


def _words(rng: Generator, count: int) -> str:
    letters = string.ascii_uppercase + string.digits if rng.random() < 0.5 else string.ascii_lowercase + "     "
    return "".join(rng.choice(list(letters), count))


def _canvas(rng: Generator, marks: int, largest: float) -> Texture:
    """Make panels, logos, pictures, lettering and grilles, scattered as on packaging."""
    image = Image.new("RGB", (SIDE, SIDE), _ink(rng))
    draw = ImageDraw.Draw(image)
    for extent in np.sort(rng.uniform(0.15, 1, marks) ** 2 * largest + 8)[::-1]:
        width = extent
        height = extent * (1 if rng.random() < 0.3 else rng.uniform(0.3, 1.6))
        left, top = rng.uniform(0, SIDE, 2) - (width / 2, height / 2)
        box = (left, top, left + width, top + height)
        mark = rng.integers(9)
        if mark == 0:
            draw.rectangle(box, _ink(rng), _ink(rng), int(rng.integers(4)))
        elif mark == 1:
            draw.ellipse(box, _ink(rng), _ink(rng), int(rng.integers(7)))
        elif mark == 2:
            draw.polygon((rng.random((rng.integers(3, 8), 2)) * extent + (left, top)).ravel().tolist(), _ink(rng))
        elif mark == 3:
            patch = Image.fromarray(_banked("photo", int(rng.integers(BANK)))).resize((int(width), int(height)))
            shape = Image.fromarray(noise(rng, 32, 0.4) > rng.uniform(-3, 0.3)).convert("L").resize(patch.size)
            image.paste(patch, (int(left), int(top)), shape)
        elif mark == 4:
            ink = _ink(rng)
            step = rng.uniform(3, 9)
            for x in np.arange(left, left + width / 2, step):
                draw.line((x, top, x, top + height / 2), ink, int(step / 2))
        elif mark == 5:
            draw.rectangle((0, top, SIDE, top + height / 3), _ink(rng))
        else:
            size = int(np.clip(extent / 3, 7, 64))
            text = "\n".join(
                _words(rng, int(rng.integers(3, 11))) for _ in range(1 if size > 16 else rng.integers(1, 5))
            )
            outline = int(rng.integers(size // 12 + 1))
            ink = _ink(rng)
            stroke = ink if rng.random() < 0.6 else _ink(rng)
            draw.text((left, top), text, ink, _font(size), stroke_width=outline, stroke_fill=stroke)
    return np.asarray(image, np.float32) / 255


def _page(rng: Generator) -> Texture:
    image = Image.new(
        "RGB", (SIDE, SIDE), tuple(int(value) for value in rng.uniform(0.88, 1, 3) * rng.uniform(190, 255))
    )
    size = int(rng.integers(6, 18))
    margin = rng.uniform(0, 30)
    text = "\n".join(_words(rng, int(400 / size * rng.uniform(0.7, 1))) for _ in range(190 // size))
    ImageDraw.Draw(image).text((margin, margin), text, (30, 30, 30), _font(size), spacing=2)
    return np.asarray(image, np.float32) / 255


KINDS: dict[str, Callable[[Generator], Texture]] = {
    "photo": _photo,
    "mottled": _mottled,
    "landscape": _landscape,
    "pattern": _pattern,
    "print": lambda rng: _canvas(rng, int(rng.integers(6, 30)), 190),
    "clutter": lambda rng: _canvas(rng, int(rng.integers(50, 130)), 80),
    "page": _page,
}
