"""Pictures with their true depth, at the size at which surfaces are labelled."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageOps

from volparts.common.errors import VolpartsError
from volparts.data.manifests import Record
from volparts.data.records import open_record
from volparts.data.synthetic import render_still_life
from volparts.geometry import Camera
from volparts.io.depth import read_depth
from volparts.io.prompts import read_mask
from volparts.placement.ground import ON_PLANE
from volparts.surfaces.describer import shrunk
from volparts.vocabulary import Vocabulary

SIZES = ((288, 224), (256, 256), (224, 288))  # of rendered still lifes


class Measured(NamedTuple):
    image: Image.Image
    camera: Camera
    depth: Float[np.ndarray, "h w"]  # 0 outside the mask
    ground: Bool[np.ndarray, "h w"] | None = None  # the pixels that lie on it, whatever the mask says

    @classmethod
    def read(cls, record: Record) -> "Measured":
        if record.depth is None or record.K is None:
            raise VolpartsError(f"{record.path}: its record needs both depth and K")
        photo, camera, *_ = open_record(record)
        whole = read_depth(record.depth, photo.size, record.depth_scale)
        masked = whole * (read_mask(record.mask, photo.size) > 0) if record.mask else whole
        image, camera = shrunk(photo, camera)
        ground = None
        whole, masked = (
            cv2.resize(depth, image.size, interpolation=cv2.INTER_NEAREST_EXACT) for depth in (whole, masked)
        )
        if record.ground:
            ground = (
                np.abs(camera.pixel_rays() @ record.ground.normal * whole + record.ground.height) < ON_PLANE * whole
            )
        return cls(image, camera, masked, ground)

    @classmethod
    def of(cls, vocabulary: Vocabulary, stream: str, item: Record | int) -> "Measured":
        """Return a manifest's record, or the stream's still life with this number."""
        if isinstance(item, Record):
            return cls.read(item)
        picture, camera = render_still_life(vocabulary, stream, item, SIZES[item % len(SIZES)])
        return cls(Image.fromarray(picture.image), camera, picture.depth)

    def mirrored(self) -> "Measured":
        K = self.camera.K.copy()
        K[0, 1:] = -K[0, 1], self.image.width - 1 - K[0, 2]
        return Measured(ImageOps.mirror(self.image), Camera(K, self.image.size), self.depth[:, ::-1])
