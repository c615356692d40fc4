"""The six labels, and how a depth image gives them."""

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from volparts.geometry import Camera
from volparts.surfaces.patches import Patches

NAMES = ("flat", "peak", "pit", "ridge", "valley", "saddle")
UNLABELLED = -1
FLAT = 0.1  # a principal curvature is zero if its size times the patch's radius is less
STRONG = 0.25  # a curvature times a patch's radius, from which on the cues tell little more
FILLED = 0.9  # the share of a patch that must have a reading
STEP = 0.5  # between neighbouring pixels, in radii of the patch
# A patch at the limit of flatness bulges by this many radii. A fit with more RMS error cannot tell flat from curved.
POOR_FIT = FLAT / 2
FEWEST_PIXELS = 50


def label_of(least: Float[np.ndarray, "*n"], most: Float[np.ndarray, "*n"], zero: float) -> Int[np.ndarray, "*n"]:
    """Label surfaces by their principal curvatures, which are positive where a surface bulges towards the camera.

    Their signs give those of the mean and the Gaussian curvature.
    """
    table = np.array([["pit", "valley", "saddle"], ["flat", "flat", "ridge"], ["flat", "flat", "peak"]])
    rows, columns = ((values > -zero).astype(int) + (values >= zero) for values in (least, most))
    return np.vectorize(NAMES.index)(table)[rows, columns]


def principal(xx: np.ndarray, xy: np.ndarray, yy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of symmetric 2x2 matrices, the least first."""
    mean = (xx + yy) / 2
    spread = np.hypot((xx - yy) / 2, xy)
    return mean - spread, mean + spread


def true_labels(
    patches: Patches, depth: Float[np.ndarray, "h w"], camera: Camera, poor_fit: float = POOR_FIT
) -> Int[np.ndarray, " n"]:
    """Label each patch by a quadric that is fitted to its depth.

    Patches with holes, depth steps or poor fits are left unlabelled.
    """
    points = camera.pixel_rays().astype(float) * depth[..., None]
    labels = np.full(patches.count, UNLABELLED)
    for index, box in enumerate(ndimage.find_objects(patches.picture + 1)):
        if box is None:
            continue
        inside = (patches.picture[box] == index) & (depth[box] > 0)
        if inside.sum() >= max(FILLED * patches.areas[index], FEWEST_PIXELS):
            depths = np.where(inside, depth[box], np.nan)
            step = max(np.nan_to_num(np.abs(np.diff(depths, axis=axis))).max(initial=0) for axis in (0, 1))
            labels[index] = _fitted_label(points[box][inside], step, poor_fit)
    return labels


def _fitted_label(points: Float[np.ndarray, "m 3"], step: float, poor_fit: float) -> int:
    centre = points.mean(0)
    axes = np.linalg.eigh(np.cov(points.T))[1][:, ::-1]
    axes = axes * np.sign(axes[:, 2] @ centre)  # heights run away from the camera, so a bulge curves up
    local = (points - centre) @ axes
    radius = 2 * np.sqrt(np.mean(local[:, :2] ** 2))  # of a disc with the same spread
    u, v, height = (local / radius).T
    terms = np.stack([u * u / 2, u * v, v * v / 2, u, v, np.ones_like(u)], 1)
    fit = np.linalg.lstsq(terms, height, rcond=None)[0]
    if step > STEP * radius or np.std(terms @ fit - height) > poor_fit:
        return UNLABELLED
    return int(label_of(*principal(*fit[:3]), FLAT))
