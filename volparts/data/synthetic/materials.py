"""What objects are painted with, and how they take the light."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator

from volparts.data.synthetic.textures import Texture, colour, texture

Points = Float[np.ndarray, "n 3"]


class Finish(NamedTuple):
    gloss: float = 0.0
    sharpness: float = 10.0
    mirror: float = 0.0
    glow: float = 0.0
    bumps: float = 0.0


@dataclass
class Material:
    """A paint scheme over points of the unit volume, which `extent` stretches to the object's proportions."""

    scheme: str  # a key of SCHEMES for objects, or "sheet"
    base: Float[np.ndarray, " 3"]
    picture: Texture
    finish: Finish
    seed: int
    extent: Float[np.ndarray, " 3"]
    wrapped: bool = False  # the picture goes round the z axis, as a can's label does
    two_tone: bool = False  # one end or an inlay has another colour, as a grip's does
    banded: bool = True  # it may have a lid or bands of other colours, as packaging does

    def albedo(self, unit: Points) -> Points:
        rng = np.random.default_rng(self.seed)
        if self.scheme == "sheet":
            return sample(self.picture, unit[:, :2] * self.extent[:2] * (1, -1) + 0.5)
        axis = np.abs(unit).argmax(1)
        uv, face = self._unwrap(unit, axis)
        offsets = rng.random((3, 2)) * (rng.random() < 0.7)
        painted = sample(self.picture, uv * rng.uniform(0.18, 0.6) + offsets[face] + 0.5)
        if self.scheme == "plain":
            colours = self.base * (1 + rng.uniform(0, 0.5) * (painted - self.picture[::4, ::4].mean((0, 1))))
        elif self.scheme == "details":  # marks on a plain ground, like a logo or a machine's buttons
            ground = np.median(self.picture[::16, ::16], (0, 1))
            marked = np.abs(painted - ground).sum(1) > 0.2
            marked &= np.abs(unit[:, 2]) < rng.uniform(0.4, 1.3)
            colours = np.where(marked[:, None], painted * rng.uniform(0.3, 1), self.base)
        elif self.scheme == "panels":
            colours = self._panels(rng, unit, painted)
        else:
            colours = painted
        if self.banded and self.scheme != "panels" and rng.random() < 0.25:  # a lid, or faces of different colours
            colours = np.where((face == 2)[:, None], colour(rng), colours)
        for _ in range(rng.choice([0, 0, 0, 1, 2, 4]) * self.banded):  # bands, which cross creases
            band = np.abs(unit[:, 2] - rng.choice([-1, 1, *rng.uniform(-1, 1, 3)])) < rng.uniform(0.03, 0.25)
            colours = np.where(band[:, None], colour(rng), colours)
        if self.two_tone:
            wave = rng.uniform(0, 0.7) * (rng.random() < 0.5) * np.cos(2 * np.arctan2(unit[:, 1], unit[:, 0]))
            covered = np.abs(unit[:, 2] - rng.choice([-1, 1, rng.uniform(-0.5, 0.5)])) < rng.uniform(0.3, 1.1) + wave
            colours = np.where(covered[:, None], colour(rng) * rng.choice([0.1, 1]), colours)
        return colours

    def _unwrap(self, unit: Points, axis: np.ndarray) -> tuple[Float[np.ndarray, "n 2"], np.ndarray]:
        x, y, z = (unit * self.extent).T
        if self.wrapped:
            face = np.where(np.abs(unit[:, 2]) > np.hypot(unit[:, 0], unit[:, 1]), 2, 0)
            across = np.arctan2(unit[:, 1], unit[:, 0]) * self.extent[0]
        else:
            face = axis
            across = np.where(axis == 0, y, x)
        return np.stack([np.where(face == 2, x, across), np.where(face == 2, y, -z)], -1), face

    def _panels(self, rng: Generator, unit: Points, painted: Points) -> Points:
        """Make cells with seams, spread evenly as on a stitched ball."""
        count = int(rng.choice([8, 14, 32, 32, 40]))
        height = np.linspace(-1, 1, 2 * count + 1)[1::2]
        angle = 2.39996 * np.arange(count)
        ring = np.sqrt(1 - height**2)
        centres = np.stack([ring * np.cos(angle), ring * np.sin(angle), height]).astype(np.float32)
        nearness = unit / np.linalg.norm(unit, axis=1, keepdims=True).clip(1e-6) @ centres
        second, first = np.partition(nearness, -2, axis=1)[:, -2:].T
        palette = np.where(rng.random((count, 1)) < 0.35, colour(rng) * rng.random(), self.base)
        colours = palette[nearness.argmax(1)]
        if rng.random() < 0.4:
            colours = np.where((painted.mean(1) < np.mean(painted) - 0.15)[:, None], painted, colours)
        return colours * np.where(first - second < 0.008, rng.uniform(0.2, 0.9), 1)[:, None]


SCHEMES = {
    "plain": ("mottled", "mottled", "photo"),
    "details": ("print", "print", "clutter"),
    "printed": ("print", "print", "print", "clutter", "photo", "pattern", "mottled"),
    "panels": ("print",),
}


def sample(picture: Texture, uv: Float[np.ndarray, "n 2"], beyond: str = "reflection") -> Points:
    """Interpolate bilinearly in a picture that spans [0, 1]^2."""
    source = torch.from_numpy(picture).float().permute(2, 0, 1)
    grid = torch.from_numpy(uv).float() * 2 - 1
    found = torch.nn.functional.grid_sample(source[None], grid[None, None], padding_mode=beyond, align_corners=False)
    return found[0, :, 0].T.numpy()


def object_material(rng: Generator, size: Float[np.ndarray, " 3"], wrapped: bool, rounded: bool) -> Material:
    scheme = rng.choice(list(SCHEMES), p=[0.55, 0.1, 0.15, 0.2] if rounded else [0.24, 0.33, 0.42, 0.01])
    finish = Finish(
        gloss=rng.uniform(0, 1) ** 2,
        sharpness=float(np.exp(rng.uniform(2, 5.5))),
        mirror=rng.uniform(0.2, 0.7) if rng.random() < 0.12 else rng.uniform(0, 0.06),
        glow=rng.uniform(0.3, 1) if rng.random() < 0.06 else 0,
        bumps=rng.uniform(0, 0.2) if rng.random() < 0.25 else 0,
    )
    picture = texture(rng, *SCHEMES[scheme])
    return Material(scheme, colour(rng), picture, finish, int(rng.integers(2**31)), size / size.max(), wrapped)


def sheet_material(rng: Generator, repeats: float, *kinds: str, contrast: float = 1.0) -> Material:
    base = colour(rng)
    picture = texture(rng, *kinds)
    finish = Finish(gloss=rng.uniform(0, 0.6) ** 3, sharpness=rng.uniform(5, 40))
    return Material("sheet", base, base + contrast * (picture - base), finish, 0, np.full(3, repeats / 2))
