"""OpenCV's two lens models, as maps between the plane at depth 1 and the picture before K is applied."""

import cv2
import numpy as np
from jaxtyping import Float

COEFFICIENTS = {"standard": (4, 5, 8, 12, 14), "fisheye": (4,)}  # how many each model takes
WIDEST = np.radians(88)  # from the axis; a ray at a right angle never meets the plane at depth 1
Points = Float[np.ndarray, "n 2"]


def distort(points: Points, lens: str, coefficients: tuple[float, ...]) -> Points:
    if lens == "fisheye":
        return _remap_radius(points, *_fisheye_radii(coefficients))
    rays = np.c_[points, np.ones(len(points))]
    zero = np.zeros(3)
    return cv2.projectPoints(rays, zero, zero, np.eye(3), np.array(coefficients))[0].reshape(-1, 2)


def undistort(points: Points, lens: str, coefficients: tuple[float, ...]) -> Points:
    if lens == "fisheye":
        return _remap_radius(points, *reversed(_fisheye_radii(coefficients)))
    # The default of five steps leaves a wide lens's corners many pixels out.
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-6)
    solve = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 4 has a name of its own for this form
    return solve(points[:, None], np.eye(3), np.array(coefficients), R=None, P=None, criteria=criteria).reshape(-1, 2)


def _fisheye_radii(coefficients: tuple[float, ...]) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Return a table of the radius before the lens and after it. Unlike OpenCV's solver, it answers for every pixel."""
    angles = np.linspace(0, WIDEST, 2048)
    return np.tan(angles), np.maximum.accumulate(angles * np.polynomial.Polynomial([1, *coefficients])(angles**2))


def _remap_radius(points: Points, before: Float[np.ndarray, " m"], after: Float[np.ndarray, " m"]) -> Points:
    radii = np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
    return points * np.interp(radii, before, after) / radii
