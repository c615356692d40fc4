"""Photos with measured depth, at the size at which surfaces are labelled."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from volparts.common.errors import VolpartsError
from volparts.data.manifests import Record
from volparts.data.records import open_record
from volparts.geometry import Camera
from volparts.io.depth import read_depth
from volparts.io.prompts import read_mask
from volparts.surfaces.describer import shrunk


class Measured(NamedTuple):
    image: Image.Image
    camera: Camera
    depth: Float[np.ndarray, "h w"]  # 0 outside the mask

    @classmethod
    def read(cls, record: Record) -> "Measured":
        if record.depth is None or record.K is None:
            raise VolpartsError(f"{record.path}: its record needs both depth and K")
        photo, camera, *_ = open_record(record)
        depth = read_depth(record.depth, photo.size, record.depth_scale)
        if record.mask:
            depth = depth * (read_mask(record.mask, photo.size) > 0)
        image, camera = shrunk(photo, camera)
        return cls(image, camera, cv2.resize(depth, image.size, interpolation=cv2.INTER_NEAREST_EXACT))

    def mirrored(self) -> "Measured":
        K = self.camera.K.copy()
        K[0, 1:] = -K[0, 1], self.image.width - 1 - K[0, 2]
        return Measured(ImageOps.mirror(self.image), Camera(K, self.image.size), self.depth[:, ::-1])

    def square(self, left: int, top: int, side: int) -> "Measured":
        """What lies beyond the photo is black, and has no depth."""
        box = left, top, left + side, top + side
        return Measured(
            self.image.crop(box), self.camera.cropped(*box), np.array(Image.fromarray(self.depth).crop(box))
        )
