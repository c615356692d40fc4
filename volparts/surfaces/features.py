"""The features of each superpixel: the paper's, from the picture's intensity, or ours, from the learned cues."""

import itertools

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8

from volparts.cues import Cues, View, sample
from volparts.cues.backbone import CELL, TOKEN_STEP
from volparts.surfaces.curvature import principal
from volparts.surfaces.patches import ACROSS, Patches

FEATURES = {"paper": 36, "cues": 48}  # that are multiplied with one another; any further ones stay linear
CURVATURE_BINS = np.array([-0.3, -0.18, -0.09, -0.03, 0.03, 0.09, 0.18, 0.3])  # their edges, per pixel
Map = Float[np.ndarray, "h w"]


def paper_features(image: UInt8[np.ndarray, "h w 3"], patches: Patches) -> Float[np.ndarray, "n 36"]:
    """Local jets (18), the HK histogram of the intensity surface (9), and that of boundary curvature (9)."""
    grey = _grey(image)
    jets = {scale: _jet(grey, scale) for scale in (1.5, 3, 6)}
    _, _, _, xx, xy, yy = jets[3]
    mean, gaussian = np.digitize((xx + yy) / 2, [-0.002, 0.002]), np.digitize(xx * yy - xy * xy, [-4e-6, 4e-6])
    histogram = 3 * mean + gaussian == np.arange(9)[:, None, None]
    columns = [_jet_features(jet, patches) for jet in jets.values()]
    return np.concatenate([*columns, patches.means(histogram), _boundary_curvature(patches, *jets[1.5][1:3])], 1)


def _grey(image: UInt8[np.ndarray, "h w 3"]) -> Map:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255


def _jet_features(jet: tuple[Map, ...], patches: Patches) -> Float[np.ndarray, "n 6"]:
    """In the frame of the gradient, so that they do not depend on how the picture is turned."""
    smooth, x, y, xx, xy, yy = jet
    slope = np.hypot(x, y) + 1e-6
    c, s = x / slope, y / slope
    along, across = c * c * xx + 2 * c * s * xy + s * s * yy, s * s * xx - 2 * c * s * xy + c * c * yy
    twist = np.abs(c * s * (yy - xx) + (c * c - s * s) * xy)
    return np.arcsinh(50 * patches.means(np.stack([smooth, slope, along, across, twist, np.abs(xx + yy)])))


def _jet(values: Map, scale: float) -> tuple[Map, ...]:
    """The smoothed values, and their first and second derivatives in units of the scale."""
    smooth = cv2.GaussianBlur(values, (0, 0), scale)
    orders = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    return smooth, *(cv2.Sobel(smooth, -1, x, y, scale=(scale / 2) ** (x + y) / 4 ** (x + y == 1)) for x, y in orders)


def _boundary_curvature(patches: Patches, slope_x: Map, slope_y: Map) -> Float[np.ndarray, "n 9"]:
    """Weighted by the gradient across the boundary, and divided by its length."""
    histograms = np.zeros((patches.count, len(CURVATURE_BINS) + 1))
    for index in np.flatnonzero(patches.areas):
        pieces, _ = cv2.findContours(
            (patches.picture == index).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        x, y = max(pieces, key=len)[::-1, 0].T
        points, reach = x + 1j * y, 5
        before, after = points - np.roll(points, reach), np.roll(points, -reach) - points
        normal = 1j * (before + after) / (np.abs(before + after) + 1e-6)
        gradient = np.abs(slope_x[y, x] * normal.real + slope_y[y, x] * normal.imag)
        bins = np.digitize(np.angle(after * before.conj()) / reach, CURVATURE_BINS)
        histograms[index] = np.bincount(bins, gradient, histograms.shape[1]) / len(points)
    return np.log1p(200 * histograms)


def cue_features(view: View, cues: Cues, patches: Patches) -> Float[np.ndarray, "n 48+channels"]:
    """Curvatures from the normals (36), local jets for the folds that they miss (12), and the backbone's tokens."""
    assert cues.tokens is not None
    seen = patches.resized(view.camera.size)
    jets = [_jet_features(_jet(_grey(view.image), scale), seen) for scale in (1.5, 3)]
    y, x = seen.means(np.indices(seen.picture.shape)).T
    centres = torch.from_numpy((x + 1j * y + 0.5 + 0.5j) / CELL - 0.5 - 0.5j).to(torch.cfloat)
    tokens = sample(cues.tokens.permute(2, 0, 1), centres).T.numpy() * TOKEN_STEP
    return np.concatenate([_curvature_features(view, cues, patches), *jets, tokens], 1)


def _curvature_features(view: View, cues: Cues, patches: Patches) -> Float[np.ndarray, "n 36"]:
    """The curvatures that the two maps of normals imply within a patch and round it, and how far to trust them."""
    size = view.camera.size[0] // 2, view.camera.size[1] // 2  # as the normals were predicted
    # Curvature is measured in the cue network's pixels, so that a ball is as round in a large photo as in a small one.
    patches, radius = patches.resized(size), ACROSS / 4

    def halved(maps: np.ndarray) -> np.ndarray:
        return np.stack([cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in maps])

    def blurred(values: Map, radii: float) -> Map:
        return cv2.GaussianBlur(values, (0, 0), radii * radius)

    boundary, crease, foreground = halved(np.stack([cue.numpy() for cue in cues[:3]]))
    smooth = (1 - 1.5 * cv2.dilate(boundary + crease, np.ones((3, 3), np.uint8))).clip(0.02)
    columns = []
    for normals, weight in [(cues.surface_normals, smooth), (cues.normals, smooth * (foreground + 0.01))]:
        x, y, z = halved(normals.numpy())
        length = np.sqrt(x * x + y * y + z * z) + 1e-6
        (xy, xx), (yy, yx) = (np.gradient(axis / length) for axis in (x, y))
        shape = np.stack([xx, (xy + yx) / 2, yy, np.ones_like(xx) / radius]) * radius * weight
        near = [shape, *(np.stack([blurred(feature, radii) for feature in shape]) for radii in (0.7, 2))]
        for *sums, total in (patches.means(nearby).T for nearby in near):
            least, most = principal(*(value / (total + 1e-6) for value in sums))
            columns += [np.tanh(value / scale) for value, scale in itertools.product((least, most), (0.06, 0.3))]
        columns += list(patches.means(np.stack([length, z / length, np.hypot(xx - yy, xy + yx) * radius])).T)
    around = [blurred(cue, 1.5) for cue in (boundary, crease, foreground)]
    return np.concatenate([np.stack(columns, 1), patches.means(np.stack([boundary, crease, foreground, *around]))], 1)
