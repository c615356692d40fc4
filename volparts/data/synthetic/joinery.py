"""Boards, rods and cushions of exact sizes, of which furniture, machines and buildings are made."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike

from volparts.data.synthetic.assembly import Assembly, X
from volparts.data.synthetic.materials import Finish, Material, object_material
from volparts.data.synthetic.objects import BALL, BLOCK, ROD, AbstractPart, Body, realise, solid, turn, vector
from volparts.data.synthetic.textures import colour, texture
from volparts.geometry import Primitives
from volparts.geometry.mesh import Mesh
from volparts.vocabulary import Vocabulary, Volume

STOUT = 0.18  # the middle side of a piece that may be moulded, in an object that is about 1 long


class Joinery(Assembly):
    """An object is built upright on z = 0. It is wide along x, and its front faces -y."""

    def __init__(self, rng: Generator, vocabulary: Vocabulary, exact: bool = False, moulded: bool = False) -> None:
        """In a `moulded` object, the stout pieces swell, narrow and have worn edges."""
        super().__init__(rng, vocabulary, exact)
        self.moulded = moulded
        self.main = self.paint()
        self.second = self.main if self.chance(0.4) else self.paint()
        self.ledges: list[tuple[np.ndarray, np.ndarray]] = []  # the corners of the free space on each top or shelf

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def paint(self) -> Material:
        """Choose wood, metal, patterned cloth or plain paint."""
        rng = self.rng
        material = object_material(rng, np.ones(3), wrapped=False, rounded=False)
        material.banded = self.chance(0.2)
        kind = rng.choice(["wood", "metal", "cloth", "plain"], p=[0.3, 0.1, 0.12, 0.48])
        if kind == "wood":
            base = np.array([1, rng.uniform(0.5, 0.85), rng.uniform(0.2, 0.5)], np.float32) * rng.uniform(0.15, 0.9)
            return replace(material, scheme="plain", base=base, picture=texture(rng, "mottled"))
        if kind == "metal":
            finish = Finish(rng.uniform(0.3, 1), self.between(10, 200), rng.uniform(0.1, 0.6))
            return replace(material, scheme="plain", base=np.full(3, rng.uniform(0.1, 0.8), np.float32), finish=finish)
        if kind == "cloth":
            picture = texture(rng, "mottled", "pattern", "photo")
            return replace(material, scheme="printed", picture=picture, finish=Finish())
        return replace(material, scheme="plain", finish=material.finish._replace(glow=0))

    def any_paint(self) -> Material:
        """Choose another colour for a small piece. It is cheap, because it keeps the texture."""
        return replace(self.main, scheme="plain", base=colour(self.rng))

    def board(
        self, low: ArrayLike, high: ArrayLike, material: Material | None = None, soft: float = 0, lean: float = 0
    ) -> None:
        """Make a box between two corners. `soft` rounds it into a cushion, and `lean` tips its top backwards."""
        low, high = np.minimum(low, high), np.maximum(low, high)
        size = vector(*(high - low)).clamp_min(1e-3)
        rotation = turn(-lean, 0, 0)
        rise = vector(0, 0, size[2] / 2)
        pose = solid(size, vector(*(low + high) / 2) - rise + rotation @ rise, rotation)
        self._add(BLOCK, pose, material or self.main, _cushion(round(soft, 1)) if soft else None)

    def rod(
        self,
        start: ArrayLike,
        end: ArrayLike,
        width: float,
        material: Material | None = None,
        shape: Volume = ROD,
        taper: float = 0,
        depth: float | None = None,
    ) -> None:
        """Make a `shape` whose axis runs between two points."""
        axis = np.subtract(end, start)
        length = float(np.linalg.norm(axis))
        axis = axis / length
        across = np.cross(np.cross(axis, X), axis) if abs(axis[0]) < 0.99 else np.cross(axis, (0, 0, 1))
        across /= np.linalg.norm(across)
        rotation = torch.tensor(np.c_[across, np.cross(axis, across), axis]).float()
        pose = solid(vector(width, depth or width, length), vector(*np.add(start, end) / 2), rotation)
        self._add(shape, pose._replace(taper=torch.tensor(float(taper))), material or self.second)

    def tube(self, points: ArrayLike, width: float, material: Material | None = None) -> None:
        """Make a wire or a bent pipe through some points. It is solid, but too irregular to be a part."""
        for start, end in zip(np.asarray(points)[:-1], np.asarray(points)[1:], strict=True):
            self.rod(start, end, width, material)
            self.parts.pop()
            self.details.append(self.bodies.pop())

    def panel(self, low: ArrayLike, high: ArrayLike, material: Material) -> None:
        """Make a door, a drawer's front, a handle or a window, which belongs to the part that it lies on."""
        self.board(low, high, material)
        self.parts.pop()
        self.details.append(self.bodies.pop())

    def _add(self, shape: Volume, pose: Primitives, material: Material, mesh: Mesh | None = None) -> None:
        """The part is named after the vocabulary's volume of this kind, or after the nearest that it has."""

        def unlikeness(volume: Volume) -> tuple[bool, ...]:
            tapered = volume.taper[1] > 0
            return (
                volume.bend[1] > 0,
                volume.outline is not None,
                volume.rounded != shape.rounded,
                volume.square != shape.square,
                tapered != bool(pose.taper),
            )

        volume = min(self.volumes, key=unlikeness)
        pose = pose._replace(taper=pose.taper.clamp(*volume.taper), bend=pose.bend.clamp(*volume.bend))
        proxy = volume.mesh._replace(vertices=pose.place(volume.mesh.vertices))
        unit = volume.mesh if mesh is None or self.exact or not volume.square else mesh
        extent = (pose.size / pose.size.max()).numpy()
        material = replace(material, extent=extent, wrapped=volume.polygon is None)
        body = Body(unit._replace(vertices=pose.place(unit.vertices)), unit.vertices, material)
        part = AbstractPart(volume, pose, proxy)
        if self.moulded and mesh is None and pose.size.median() > STOUT:
            moulding = self._moulding(volume, pose.size.numpy())
            body, part = realise(self.rng, volume, pose, material, self.exact, moulding=moulding)
        self.bodies.append(body)
        self.parts.append(part)


@cache
def _cushion(softness: float) -> Mesh:
    """Make a superellipsoid, which is a cube at a softness near 0 and a ball at 1."""
    ball = BALL.tessellate(24, 13)
    return ball._replace(
        vertices=ball.vertices.sign() * (ball.vertices.abs() - 1e-5).clamp_min(0) ** max(softness, 0.1)
    )
