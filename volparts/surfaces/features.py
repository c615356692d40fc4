"""The features of each superpixel: the paper's, from the picture's intensity, or ours, from the learned cues."""

import itertools

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from volparts.common.host import to_device
from volparts.cues import Cues, View
from volparts.cues.backbone import CELL, TOKEN_STEP
from volparts.geometry.maps import Maps
from volparts.geometry.tracing import border_pixels
from volparts.surfaces.curvature import principal
from volparts.surfaces.patches import ACROSS, Patches

FEATURES = {"paper": 36, "cues": 48}  # that are multiplied with one another; any further ones stay linear
CURVATURE_BINS = np.array([-0.3, -0.18, -0.09, -0.03, 0.03, 0.09, 0.18, 0.3])  # their edges, per pixel
Map = Float[np.ndarray, "h w"]


def paper_features(image: UInt8[np.ndarray, "h w 3"], patches: Patches) -> Float[np.ndarray, "n 36"]:
    """Make local jets (18), the HK histogram of the intensity surface (9), and that of boundary curvature (9)."""
    grey = _grey(image)
    jets = {scale: _jet(grey, scale) for scale in (1.5, 3, 6)}
    _, _, _, xx, xy, yy = jets[3]
    mean = np.digitize((xx + yy) / 2, [-0.002, 0.002])
    gaussian = np.digitize(xx * yy - xy * xy, [-4e-6, 4e-6])
    histogram = 3 * mean + gaussian == np.arange(9)[:, None, None]
    columns = [_jet_features(jet, patches) for jet in jets.values()]
    return np.concatenate([*columns, patches.means(histogram), _boundary_curvature(patches, *jets[1.5][1:3])], 1)


def _grey(image: UInt8[np.ndarray, "h w 3"]) -> Map:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255


def _jet_features(jet: tuple[Map, ...], patches: Patches) -> Float[np.ndarray, "n 6"]:
    """Pool a jet in the frame of the gradient, so that it does not depend on how the picture is turned."""
    smooth, x, y, xx, xy, yy = jet
    slope = np.hypot(x, y) + 1e-6
    c = x / slope
    s = y / slope
    along = c * c * xx + 2 * c * s * xy + s * s * yy
    across = s * s * xx - 2 * c * s * xy + c * c * yy
    twist = np.abs(c * s * (yy - xx) + (c * c - s * s) * xy)
    return np.arcsinh(50 * patches.means(np.stack([smooth, slope, along, across, twist, np.abs(xx + yy)])))


def _jet(values: Map, scale: float) -> tuple[Map, ...]:
    """Return the smoothed values, and their first and second derivatives in units of the scale."""
    smooth = cv2.GaussianBlur(values, (0, 0), scale)
    orders = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    return smooth, *(cv2.Sobel(smooth, -1, x, y, scale=(scale / 2) ** (x + y) / 4 ** (x + y == 1)) for x, y in orders)


def _boundary_curvature(patches: Patches, slope_x: Map, slope_y: Map) -> Float[np.ndarray, "n 9"]:
    """Make each boundary's histogram, weighted by the gradient across it and divided by its length."""
    histograms = np.zeros((patches.count, len(CURVATURE_BINS) + 1))
    reach = 5  # pixels along the boundary
    for index in np.flatnonzero(patches.areas):
        points = border_pixels(patches.picture == index)
        x = points.real.astype(int)
        y = points.imag.astype(int)
        before = points - np.roll(points, reach)
        after = np.roll(points, -reach) - points
        normal = 1j * (before + after) / (np.abs(before + after) + 1e-6)
        gradient = np.abs(slope_x[y, x] * normal.real + slope_y[y, x] * normal.imag)
        bins = np.digitize(np.angle(after * before.conj()) / reach, CURVATURE_BINS)
        histograms[index] = np.bincount(bins, gradient, histograms.shape[1]) / len(points)
    return np.log1p(200 * histograms)


def cue_features(view: View, cues: Cues, patches: Patches) -> Float[np.ndarray, "n 48+channels"]:
    """Join curvatures from the normals (36), local jets for the folds that they miss (12), and the tokens."""
    assert cues.tokens is not None
    seen = patches.resized(view.camera.size)
    jets = [_jet_features(_jet(_grey(view.image), scale), seen) for scale in (1.5, 3)]
    y, x = seen.means(np.indices(seen.picture.shape)).T
    centres = to_device([(x + 1j * y + 0.5 + 0.5j) / CELL - 0.5 - 0.5j], cues.tokens.device)
    grid = Maps.padded(cues.tokens[None].float(), np.array([cues.tokens.shape[1::-1]]))
    tokens = grid.sample(to_device([0], centres.device), centres)[0].numpy(force=True) * TOKEN_STEP
    return np.concatenate([_curvature_features(view, cues, patches), *jets, tokens], 1)


def _curvature_features(view: View, cues: Cues, patches: Patches) -> Float[np.ndarray, "n 36"]:
    """Make the curvatures that the two maps of normals imply within a patch and round it, and how far to trust them."""
    size = view.camera.size[0] // 2, view.camera.size[1] // 2  # as the normals were predicted
    # Curvature is measured in the cue network's pixels, so that a ball is as round in a large photo as in a small one.
    patches = patches.resized(size)
    radius = ACROSS / 4

    def halved(maps: np.ndarray) -> np.ndarray:
        return np.stack([cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in maps])

    def blurred(values: Map, radii: float) -> Map:
        return cv2.GaussianBlur(values, (0, 0), radii * radius)

    boundary, crease, foreground = halved(np.stack([cues.boundary, cues.crease, cues.foreground]))
    smooth = (1 - 1.5 * cv2.dilate(boundary + crease, np.ones((3, 3), np.uint8))).clip(0.02)
    columns = []
    for normals, weight in [(cues.surface_normals, smooth), (cues.normals, smooth * (foreground + 0.01))]:
        x, y, z = halved(normals.transpose(2, 0, 1))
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
