"""What the fitted parts say of the surface labels, since their volumes' curvatures are known."""

import cv2
import numpy as np
from jaxtyping import Float

from volparts.scene import Scene
from volparts.surfaces.curvature import NAMES
from volparts.surfaces.patches import Patches
from volparts.vocabulary import Volume


def label_of_surface(volume: Volume, surface: str) -> str | None:
    """Return a surface's label. It is None along a bend, and on a round end, which is often an opening."""
    if volume.bend[1]:
        return None
    if volume.outline is not None:  # its curvature changes along it
        return None
    if volume.polygon is not None:
        return "ridge" if volume.rounded else "flat"
    return "peak" if volume.rounded else "ridge" if surface == volume.surfaces[0] else None


def fitted_shares(scene: Scene, patches: Patches) -> Float[np.ndarray, "n 6"]:
    """Return the share of each patch that lies on faces with each label."""
    covered = np.zeros((len(NAMES), *patches.picture.shape), np.uint8)
    zoom = np.divide(patches.picture.shape[::-1], scene.camera.size)
    for part in scene.parts:
        for face in part.faces:
            if label := label_of_surface(scene.volumes[part.volume], face.surface):
                outline = ((face.outline + 0.5) * zoom - 0.5).round().astype(np.int32)
                cv2.fillPoly(covered[NAMES.index(label)], [outline], (1,))
    return patches.means(covered)
