"""Joining primitives of any vocabulary into one object, with the curved profiles and shared materials of real ones."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from torch import Tensor

from volparts.data.synthetic.materials import Finish, Material, object_material
from volparts.data.synthetic.objects import (
    ROD,
    AbstractPart,
    Body,
    SceneObject,
    attachments,
    carried,
    realise,
    simple_body,
    solid,
    vector,
)
from volparts.geometry import Primitives
from volparts.vocabulary import Vocabulary, Volume

Vector = Float[np.ndarray, " 3"]
X, Y, Z = np.eye(3)
SUNK = 0.12  # of its length, by which a round end reaches into its neighbour


class Design(NamedTuple):
    """A part that is not yet placed. It can be used again, as a table's legs are. It runs from its foot to its tip."""

    volume: Volume
    size: Vector
    taper: float
    bend: float
    widening: bool  # a taper's narrow end is its foot
    material: Material
    moulding: Float[np.ndarray, "knots 3"] | None
    seed: int

    @property
    def length(self) -> float:
        return float(self.size[2])

    @property
    def tip_width(self) -> float:
        return float(self.size[:2].min()) * (0.65 if self.volume.rounded else 1 if self.widening else 1 - self.taper)


class Member(NamedTuple):
    """A placed part."""

    design: Design
    centre: Vector
    tip: Vector
    axis: Vector  # onwards from the tip
    across: Vector


class Assembly:
    def __init__(self, rng: Generator, vocabulary: Vocabulary, exact: bool) -> None:
        self.rng = rng
        self.volumes = list(vocabulary.values())
        self.exact = exact
        self.bodies = list[Body]()
        self.details = list[Body]()
        self.parts = list[AbstractPart]()
        self.materials = list[Material]()
        self.sharing = rng.choice([0.05, 0.3, 0.95])

    def between(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def design(
        self, width: float, length: float, depth: float | None = None, roundness: float = 2.0, tapering: float = 1.0
    ) -> Design:
        """Design a part of about these proportions, in a volume that allows them.

        The last two favour round and tapered volumes.
        """
        rng = self.rng
        wanted = np.log([width, depth or width, length])
        sizes, odds = zip(*(_nearest_size(volume, wanted) for volume in self.volumes), strict=True)
        odds = np.multiply(
            odds,
            [
                roundness ** (volume.polygon is None and not volume.rounded)
                * tapering ** (volume.taper[1] > 0)
                * 0.3 ** (volume.bend[1] > 0)
                for volume in self.volumes
            ],
        )
        number = rng.choice(len(odds), p=odds / odds.sum())
        volume = self.volumes[number]
        size = sizes[number]
        taper = rng.uniform(*volume.taper)
        bend = rng.uniform(*volume.bend)
        widening = rng.random() < 0.35
        material = self._material(volume, size)
        moulding = self._moulding(volume, size)
        return Design(volume, size, taper, bend, widening, material, moulding, int(rng.integers(2**31)))

    def place(self, design: Design, foot: Vector, axis: Vector = Z, across: Vector = X) -> Member:
        """Place a part with its foot at a point, and its x axis as near `across` as can be."""
        volume = design.volume
        axis = axis / np.linalg.norm(axis)
        across = across - axis * (across @ axis) + 1e-3 * np.cross(axis, (0.3, 0.9, 0.2))
        across /= np.linalg.norm(across)
        sign = -1 if design.widening else 1
        reach = 1 - 2 * SUNK * volume.rounded
        rotation = torch.tensor(np.c_[across, sign * np.cross(axis, across), sign * axis]).float()
        pose = Primitives(
            vector(*design.size), vector(design.taper)[0], vector(design.bend)[0], rotation, torch.zeros(3)
        )
        start, before, tip = pose.place(sign * reach * vector(-0.99, 0.9, 0.99)[:, None] * vector(0, 0, 1)).numpy()
        pose = pose._replace(translation=vector(*foot - start))
        rng = np.random.default_rng(design.seed)
        hollow = design.taper > 0 and not design.bend and design.length < 2 * design.size[0] and rng.random() < 0.3
        body, part = realise(rng, volume, pose, design.material, self.exact, hollow, design.moulding)
        self.bodies.append(body)
        self.parts.append(part)
        if not self.exact:
            self.details += self._trim(rng, design, pose)
        return Member(design, foot - start, foot - start + tip, (tip - before) / np.linalg.norm(tip - before), across)

    def centred(self, design: Design, centre: Vector, axis: Vector = Z, across: Vector = X) -> Member:
        reach = design.length * (0.495 - SUNK * design.volume.rounded)
        return self.place(design, centre - reach * axis / np.linalg.norm(axis), axis, across)

    def bounds(self) -> tuple[Tensor, Tensor]:
        """Return the opposite corners of the box round the parts."""
        return torch.cat([part.proxy.vertices for part in self.parts]).aminmax(dim=0)

    def finished(self, diameter: float) -> SceneObject:
        low, high = self.bounds()
        centre = (low + high) / 2
        scale = diameter / (high - low).norm()
        bodies = [
            replace(body, mesh=body.mesh._replace(vertices=(body.mesh.vertices - centre) * scale))
            for body in self.bodies + self.details
        ]
        parts = [
            AbstractPart(
                volume,
                pose._replace(translation=pose.translation - centre).scaled(scale),
                proxy._replace(vertices=(proxy.vertices - centre) * scale),
            )
            for volume, pose, proxy in self.parts
        ]
        return SceneObject(bodies, solid((high - low) * scale), parts)

    def _material(self, volume: Volume, size: Vector) -> Material:
        rng = self.rng
        if self.materials and rng.random() < self.sharing:
            return replace(self.materials[-1], extent=size / size.max(), wrapped=volume.polygon is None)
        material = object_material(rng, size, volume.polygon is None, volume.rounded)
        kind = rng.random()
        if kind < 0.25:  # metal
            grey = rng.uniform(0.15, 0.85) * np.array([1, 1, 1] if kind < 0.2 else [1.15, 0.95, 0.55], np.float32)
            finish = Finish(rng.uniform(0.3, 1), self.between(10, 200), rng.uniform(0.1, 0.8))
            material = replace(material, scheme="plain", base=grey, finish=finish)
        elif kind < 0.6:
            material = replace(material, scheme="plain")
        self.materials.append(material)
        return replace(material, two_tone=size[2] > 1.5 * size[0] and rng.random() < 0.3)

    def _moulding(self, volume: Volume, size: Vector) -> Float[np.ndarray, "knots 3"] | None:
        """Compute a bulge or a waist, the waves of a grip or of turned wood, and fillets. It adds no taper."""
        rng = self.rng
        slenderness = size[2] / size[:2].max()
        if 1.5 < slenderness < 6 and not (volume.rounded or volume.bend[1]) and rng.random() < 0.3:
            return _sculpted(rng, slenderness)
        if slenderness < 0.4 or rng.random() < (0.4 if volume.polygon is None else 0.7):
            return None
        along = np.linspace(-1, 1, rng.integers(4, 9))
        if volume.rounded:  # an egg, a pear or an urn
            scale = 1 + rng.uniform(-0.3, 0.3) * along + rng.normal(0, 0.04, len(along))
        else:
            waves = rng.normal(0, rng.uniform(0, 0.05 * min(slenderness + 0.5, 2.6)), len(along))
            waves += rng.uniform(-0.25, 0.45 if volume.taper[1] else 0.3) * rng.random() * (0.4 - along**2)
            if slenderness > 2:
                waves[[0, -1]] += rng.uniform(0, 0.45, 2) * (rng.random(2) < 0.25)
            scale = (1 + waves - 0.7 * np.polyval(np.polyfit(along, waves, 1), along)).clip(0.6, 1.5)
        return np.c_[scale, scale, 0 * scale]

    def _trim(self, rng: Generator, design: Design, pose: Primitives) -> list[Body]:
        """Add collars, knobs and handles, which are too small to be parts."""
        width, _, length = design.size
        trim = attachments(rng, design.volume, pose, design.material, rng.random() < 0.3) if rng.random() < 0.4 else []
        if design.volume.polygon is None and not design.bend and length > width and not design.volume.rounded:
            for at in rng.choice([-0.49, 0.49, *rng.uniform(-0.5, 0.5, 2)], rng.choice([0, 0, 0, 1, 2])):
                across = width * (1 - design.taper * (at + 0.5)) * rng.uniform(1.05, 1.35)
                collar = solid(
                    vector(across, across, min(width * rng.uniform(0.1, 0.5), length / 9)), vector(0, 0, at * length)
                )
                trim.append(simple_body(ROD, carried(collar, pose), self.materials[rng.integers(len(self.materials))]))
        return trim


def _sculpted(rng: Generator, slenderness: float) -> Float[np.ndarray, "knots 3"]:
    """Mould a forged or cast bar: it may be waisted or sway, and one end may thin to an edge and curl."""
    along = np.linspace(-1, 1, 9)
    waist = rng.uniform(0, 0.45) * np.exp(-(((along - rng.uniform(-0.65, 0)) / 0.2) ** 2))
    scale = 1.1 - waist + rng.normal(0, 0.05, 9)
    end = along.clip(0) ** 2 * (rng.random() < 0.65)
    shift = rng.uniform(-0.4, 0.55) * slenderness * end + rng.normal(0, 0.12) * np.sin(3 * along + rng.uniform(0, 6))
    moulding = np.c_[scale * (1 - rng.uniform(0.2, 0.85) * end), scale, shift - shift.mean()]
    return moulding[:: rng.choice([-1, 1])]


def _nearest_size(volume: Volume, wanted: Vector) -> tuple[Vector, float]:
    """Choose the size that a volume allows nearest to a log size, and the odds of choosing it.

    Unusual shapes are rarer.
    """
    scales = np.linspace(-5, 3, 81)[:, None]
    tied = wanted[[0, 0 if volume.tied else 1, 2]]
    sizes, usual = (
        (tied - scales).clip(*limits[:, :3].numpy()) + scales for limits in (volume.limits, volume.usual_limits)
    )
    misses = np.square(sizes - wanted).sum(1)
    unusual = np.square(usual - wanted).sum(1).min() ** 0.5
    return np.exp(sizes[misses.argmin()]), volume.weight / (1 + 30 * misses.min()) ** 3 / (1 + 0.5 * unusual)
