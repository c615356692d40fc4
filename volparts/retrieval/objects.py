"""Objects as tables of parts, and descriptions of those that do not depend on viewpoint or scale."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.parts import Part
from volparts.placement.relations import has_own_axis
from volparts.scene import Scene

# How far each number differs between objects of one kind, errors of the fit included. Differences are counted in these.
PART_ERRORS = np.array([0.4, 0.6, 0.18, 0.8])  # two log proportions, taper, bend
PAIR_ERRORS = np.array([0.8, 0.27, 0.5, 0.4, 0.4, 0.4])  # log ratios of size and of width, distance, three cosines


class Objects(NamedTuple):
    """One row for each part. The parts of an object are adjacent."""

    owner: Int[np.ndarray, " n"]
    volume: np.ndarray  # names
    own_axis: Bool[np.ndarray, " n"]  # z is the main axis, and not whichever is longest
    probability: Float[np.ndarray, " n"]
    size: Float[np.ndarray, "n 3"]
    shape: Float[np.ndarray, "n 2"]
    rotation: Float[np.ndarray, "n 3 3"]
    translation: Float[np.ndarray, "n 3"]

    def select(self, rows: np.ndarray | slice) -> "Objects":
        return Objects(*(column[rows] for column in self))

    def parts(self) -> list[Part]:
        return [
            Part(
                str(volume), float(p), size, {"taper": float(shape[0]), "bend": float(shape[1])}, rotation, translation
            )
            for _, volume, _, p, size, shape, rotation, translation in zip(*self, strict=True)
        ]


def objects_of(scene: Scene) -> Objects:
    """Describe a scene's objects for the index. Owners are the scene's own object numbers."""
    parts = sorted(scene.parts, key=lambda part: part.object)
    shapes = [[part.shape.get(name, 0) for name in ("taper", "bend")] for part in parts]
    return Objects(
        np.array([part.object for part in parts], np.int64),
        np.array([part.volume for part in parts], str),
        np.array([has_own_axis(scene.volumes[part.volume]) for part in parts], bool),
        np.array([part.probability for part in parts], np.float32),
        np.array([part.size for part in parts], np.float32).reshape(-1, 3),
        np.array(shapes, np.float32).reshape(-1, 2),
        np.array([part.rotation for part in parts], np.float32).reshape(-1, 3, 3),
        np.array([part.translation for part in parts], np.float32).reshape(-1, 3),
    )


class Described(NamedTuple):
    parts: Float[np.ndarray, "n 4"]  # in units of their errors
    log_size: Float[np.ndarray, " n"]
    log_width: Float[np.ndarray, " n"]
    centre: Float[np.ndarray, "n 3"]
    # The main axis times itself, less where the part is so round that its axis is hard to tell.
    stance: Float[np.ndarray, "n 3 3"]

    def pairs(self, a: Int[np.ndarray, "*b"], b: Int[np.ndarray, "*b"]) -> Float[np.ndarray, "*b 6"]:
        """Describe pairs of parts, in units of their errors."""
        offset = self.centre[b] - self.centre[a]
        distance = np.linalg.norm(offset, axis=-1) + 1e-9
        direction = offset / distance[..., None]
        along = [np.einsum("...i,...ij,...j", direction, self.stance[part], direction) for part in (a, b)]
        span = np.exp(self.log_size[a]) + np.exp(self.log_size[b])
        aligned = np.einsum("...ij,...ij", self.stance[a], self.stance[b])
        return (
            np.stack(
                [
                    self.log_size[b] - self.log_size[a],
                    self.log_width[b] - self.log_width[a],
                    distance / span,
                    aligned,
                    *along,
                ],
                -1,
            )
            / PAIR_ERRORS
        )


def describe(objects: Objects) -> Described:
    logs = np.log(objects.size)
    has_axis = objects.own_axis
    across = np.sort(logs[:, :2])
    ordered = np.where(has_axis[:, None], np.c_[across, logs[:, 2]], np.sort(logs))
    proportions = np.stack([ordered[:, 2] - ordered[:, :2].mean(1), ordered[:, 1] - ordered[:, 0]], 1)
    # Without an axis of its own, a part's stance weights each axis by its length, so near ties do not jump.
    weights = np.exp(3 * (logs - logs.max(1, keepdims=True)))
    weights = np.where(has_axis[:, None], [0, 0, 1], weights / weights.sum(1, keepdims=True))
    stance = (objects.rotation * weights[:, None]) @ objects.rotation.transpose(0, 2, 1)
    return Described(
        np.c_[proportions, objects.shape] / PART_ERRORS, logs.mean(1), ordered[:, 1], objects.translation, stance
    )
