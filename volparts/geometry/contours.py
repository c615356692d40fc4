"""Closed contours, as points that run clockwise on the screen (positive area, since y points down)."""

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor


def trace(mask: Bool[np.ndarray, "h w"], count: int) -> Float[np.ndarray, "count 2"]:
    """The outer contour of a mask's largest piece, at equal steps along the pixels' outer edges."""
    pieces, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    chain = max(pieces, key=len)[::-1, 0]
    points = chain[:, 0] + 1j * chain[:, 1]
    if len(points) < 4:
        return _pairs(points.mean() + 0.6 * np.exp(2j * np.pi * np.arange(count) / count))
    # OpenCV's chain joins pixel centres: step half a pixel outwards, then smooth away the stairs.
    points = np.concatenate([points[-2:], points, points[:3]])
    tangent = points[2:] - points[:-2]
    points = points[1:-1] - 0.5j * tangent / np.maximum(np.abs(tangent), 1e-6)
    points = (points[:-2] + 2 * points[1:-1] + points[2:]) / 4
    length = np.concatenate([[0], np.abs(np.diff(points)).cumsum()])
    return _pairs(np.interp(np.arange(count) * (length[-1] / count), length, points))


def _pairs(points: Complex[np.ndarray, " n"]) -> Float[np.ndarray, "n 2"]:
    return points.astype(np.complex64).view(np.float32).reshape(-1, 2)


def as_complex(points: Float[Tensor, "*n 2"]) -> Complex[Tensor, "*n"]:
    return torch.complex(points[..., 0], points[..., 1])


def resample(
    contours: Complex[Tensor, "*b n"], count: int, start: Float[Tensor, "*b"] | None = None
) -> Complex[Tensor, "*b count"]:
    """Points at equal steps of arc length, beginning `start` of the way round. Differentiable in both."""
    steps = contours.roll(-1, -1) - contours
    lengths = (steps.real**2 + steps.imag**2 + 1e-20).sqrt()
    lengths = lengths / lengths.sum(-1, keepdim=True)
    ends = lengths.cumsum(-1)
    wanted = torch.arange(count).to(ends).expand(*ends.shape[:-1], count) / count
    if start is not None:
        wanted = (wanted + start[..., None]) % 1
    segment = torch.searchsorted(ends.detach(), wanted.detach().contiguous()).clamp_max(ends.shape[-1] - 1)
    along = 1 - (ends.gather(-1, segment) - wanted) / lengths.gather(-1, segment)
    return contours.gather(-1, segment) + along * steps.gather(-1, segment)


def from_segments(
    points: Complex[Tensor, "*#n"], starts: Complex[Tensor, "*#n"], ends: Complex[Tensor, "*#n"]
) -> Complex[Tensor, "*n"]:
    """The offset to each point from the nearest point of its segment."""
    offsets, steps = points - starts, ends - starts
    along = (offsets.real * steps.real + offsets.imag * steps.imag) / (steps.real**2 + steps.imag**2 + 1e-12)
    return offsets - along.clamp(0, 1) * steps


def outward_normals(contours: Complex[Tensor, "*b n"]) -> Complex[Tensor, "*b n"]:
    tangent = contours.roll(-1, -1) - contours.roll(1, -1)
    return -1j * tangent / tangent.abs().clamp_min(1e-9)


def turning(contours: Complex[Tensor, "*b n"], reach: int = 1) -> Float[Tensor, "*b n"]:
    """The angle by which a contour turns at each point, positive where it is convex."""
    before, after = contours - contours.roll(reach, -1), contours.roll(-reach, -1) - contours
    return (after * before.conj() + 1e-12).angle()


def area(contours: Complex[Tensor, "*b n"]) -> Float[Tensor, "*b"]:
    return (contours.conj() * contours.roll(-1, -1)).imag.sum(-1) / 2


def radius(contours: Complex[Tensor, "*b n"]) -> Float[Tensor, "*b"]:
    """Root mean square distance from the centre."""
    centred = contours - contours.mean(-1, keepdim=True)
    return (centred.real**2 + centred.imag**2).mean(-1).sqrt()
