"""The points that approximate parts must explain: where some pixels' rays enter a solid, and where they leave it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.config.settings import Filling
from volparts.geometry import Cameras
from volparts.geometry.contours import flatten
from volparts.geometry.maps import Maps
from volparts.placement.survey import Survey

MOST_POINTS = 3000  # of one photo


class Samples(NamedTuple):
    """Of one photo, on the host, in a random order."""

    rows: Int[np.ndarray, " n"]
    columns: Int[np.ndarray, " n"]
    object: Int[np.ndarray, " n"]
    front: Float[np.ndarray, "n 3"]
    back: Float[np.ndarray, "n 3"]
    tolerance: Float[np.ndarray, " n"]  # how far a part's surface may pass from the front
    pixels_each: float  # of the survey, that one sample stands for

    @classmethod
    def of(cls, survey: Survey, settings: Filling) -> "Samples":
        # The order is the same for every mask, so a pixel more or less leaves the other samples as they are.
        order = np.random.default_rng(0).permutation(survey.objects.size)
        wanted = order[survey.wanted.ravel()[order]]
        chosen = np.unravel_index(wanted[:MOST_POINTS], survey.objects.shape)
        objects = survey.objects[chosen]
        front = survey.points()[chosen]
        counts = np.bincount(objects).clip(1)
        variances = sum(
            np.bincount(objects, axis**2) / counts - (np.bincount(objects, axis) / counts) ** 2
            for axis in front.T.astype(float)
        )
        extents = np.sqrt(12 * np.clip(variances, 0, None))[objects]
        pixel = front[:, 2] / survey.camera.K[0, 0]
        noise = settings.noise_share * survey.shape_spread[chosen] * front[:, 2]
        tolerance = np.sqrt((settings.detail * extents) ** 2 + noise**2 + (pixel / 2) ** 2)
        back = front * np.exp(survey.thickness[chosen])[:, None]
        return cls(chosen[0], chosen[1], objects, front, back, tolerance, max(len(wanted) / MOST_POINTS, 1))


class Points(NamedTuple):
    """The samples of all photos, run together on the device."""

    photo: Int[Tensor, " n"]
    pixel: Complex[Tensor, " n"]  # of the survey's maps
    front: Float[Tensor, "n 3"]
    back: Float[Tensor, "n 3"]
    tolerance: Float[Tensor, " n"]
    measured: Bool[Tensor, " n"]  # by a sensor

    @classmethod
    def of(cls, samples: Sequence[Samples], surveys: Sequence[Survey], device: torch.device) -> "Points":
        fields = [
            (
                np.full(len(own.rows), photo),
                own.columns + 1j * own.rows,
                own.front,
                own.back,
                own.tolerance,
                survey.measured[own.rows, own.columns],
            )
            for photo, (own, survey) in enumerate(zip(samples, surveys, strict=True))
        ]
        return cls(*(to_device(np.concatenate(field), device) for field in zip(*fields, strict=True)))


class EmptySpace(NamedTuple):
    """What each photo shows to be empty: all that lies beside the solids, or in front of them."""

    cameras: Cameras
    maps: Maps  # the depth of the nearest solid, and how far beside it a ray passes at depth 1

    @classmethod
    def of(cls, surveys: Sequence[Survey], device: torch.device) -> "EmptySpace":
        cameras = Cameras.of([survey.camera for survey in surveys], device)
        return cls(cameras, Maps.of([_clearances(survey) for survey in surveys], device))

    def intrusion(self, photo: Int[Tensor, " t"], points: Float[Tensor, "t *p 3"]) -> Float[Tensor, "t *p 2"]:
        """Measure how far each point lies in front of the solids, and how far beside them."""
        depth = points[..., 2]
        nearest, beside = self.maps.sample(photo, self.cameras.project(photo, flatten(points))).unbind(-1)
        return torch.stack([(nearest - depth).clamp_min(0), beside * depth.abs()], -1)


def _clearances(survey: Survey) -> Float[np.ndarray, "h w 2"]:
    background = survey.objects == 0
    # A depth of 0 forbids nothing. Eroding it keeps a part's own rim from reading the far object next to it.
    known = np.where(background & ~survey.measured, 0, survey.depth).astype(np.float32)
    nearest = cv2.erode(known, np.ones((3, 3), np.uint8))
    beside = (cv2.distanceTransform(background.view(np.uint8), cv2.DIST_L2, 3).clip(0, 1e3) - 0.5).clip(0)
    return np.dstack([nearest, beside / survey.camera.K[0, 0]])
