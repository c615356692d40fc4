"""What the face stage knows of the vocabulary: a contour classifier and a mixture of active shape models."""

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn

from volparts.asv.signature import TURNS, normalise
from volparts.geometry.contours import area, as_complex, from_segments, radius, resample, turning
from volparts.vocabulary import POINTS

SHAPE_MODELS = 64
MODES = 10
MODE_LIMIT = 3.0  # standard deviations


class FaceDetector(nn.Module):
    means: Float[Tensor, "models points*2"]
    modes: Float[Tensor, "models points*2 modes"]
    spreads: Float[Tensor, "models modes"]

    def __init__(self, labels: int) -> None:
        """`labels` counts the one-face labels. The classifier's last class is "not a face"."""
        super().__init__()
        self.classifier = nn.Sequential(
            nn.Linear(2 * POINTS + 1, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, labels + 1)
        )
        self.register_buffer("means", torch.zeros(SHAPE_MODELS, 2 * POINTS))
        self.register_buffer("modes", torch.zeros(SHAPE_MODELS, 2 * POINTS, MODES))
        self.register_buffer("spreads", torch.zeros(SHAPE_MODELS, MODES))

    @torch.no_grad()
    def classify(self, contours: Complex[Tensor, "n points"]) -> Float[Tensor, "n labels+1"]:
        return self.classifier(shape_descriptor(contours)).softmax(1)

    def plausibility(self, contours: Complex[Tensor, "n points"]) -> Float[Tensor, " n"]:
        """Rate how face-like each contour is.

        That is never near 0, because a partly hidden face has the shape of none.
        """
        return 1 - 0.6 * self.classify(contours)[:, -1]

    @torch.no_grad()
    def regularise(
        self, cycles: Complex[Tensor, "n points"]
    ) -> tuple[Complex[Tensor, "n points"], Float[Tensor, " n"]]:
        """Return the model face nearest each cycle, and the RMS distance between the two in radii."""
        _, points, axes, scales = normalise(cycles[:, None], POINTS)
        # The modes are orthonormal, so a model's error follows from the coefficients alone.
        vectors = torch.view_as_real(points).flatten(1)
        limit = MODE_LIMIT * self.spreads[:, None]
        wanted = torch.einsum("qd,mdk->mqk", vectors, self.modes) - self.means[:, None] @ self.modes
        allowed = wanted.clamp(-limit, limit)
        apart = vectors.square().sum(1) - 2 * self.means @ vectors.T + self.means.square().sum(1, keepdim=True)
        errors = apart - (allowed * (2 * wanted - allowed)).sum(2)
        best = errors.unflatten(1, (-1, TURNS)).transpose(0, 1).flatten(1).argmin(1)
        model = best // TURNS
        turn = best % TURNS
        rows = torch.arange(len(cycles), device=turn.device) * TURNS + turn
        cycle = target = points[rows, 0]
        # Each model point then slides to its nearest point of the cycle, so that a bump cannot shift all the rest.
        pose = torch.ones_like(cycle[:, :1])
        centre = torch.zeros_like(cycle[:, :1])
        for _ in range(4):
            offset = torch.view_as_real((target - centre) / pose).flatten(1) - self.means[model]
            vector = self.means[model] + self._allowed(offset[:, None], self.modes[model], self.spreads[model])[:, 0]
            shape = as_complex(vector.unflatten(1, (-1, 2)))
            centre = target.mean(1, keepdim=True)
            pose = (shape.conj() * (target - centre)).sum(1, keepdim=True) / shape.abs().square().sum(1, keepdim=True)
            fitted = shape * pose + centre
            target = _closest(fitted, cycle)
        squared = (fitted - target).abs().square() + (cycle - _closest(cycle, fitted)).abs().square()
        origin = resample(cycles, POINTS).mean(1, keepdim=True)
        return fitted * (axes * scales)[rows, None] + origin, (squared.mean(1) / 2).sqrt()

    @staticmethod
    def _allowed(
        offsets: Float[Tensor, "b n d"], modes: Float[Tensor, "b d modes"], spreads: Float[Tensor, "b modes"]
    ) -> Float[Tensor, "b n d"]:
        limit = MODE_LIMIT * spreads[:, None]
        return (offsets @ modes).clamp(-limit, limit) @ modes.mT


def shape_descriptor(contours: Complex[Tensor, "n points"]) -> Float[Tensor, "n 2*points+1"]:
    """Make coarse points and turns, along the principal axis."""
    points = normalise(contours[:, None], POINTS, turns=1)[1][:, 0]
    fullness = (area(points) / radius(points) ** 2).clamp_min(1e-2).log()
    return torch.cat([torch.view_as_real(points[:, ::2]).flatten(1), 2 * turning(points, 2), fullness[:, None]], 1)


def _closest(points: Complex[Tensor, "n p"], contours: Complex[Tensor, "n q"]) -> Complex[Tensor, "n p"]:
    misses = from_segments(points[:, :, None], contours[:, None], contours.roll(-1, 1)[:, None])
    return points - misses.gather(2, (misses.real**2 + misses.imag**2).argmin(2, keepdim=True))[..., 0]
