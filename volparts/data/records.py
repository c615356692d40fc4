"""The photo of a manifest's record, with its camera."""

from collections.abc import Sequence

import numpy as np

from volparts.common.errors import VolpartsError
from volparts.data.manifests import Record
from volparts.geometry import Camera
from volparts.io.photos import Photo, open_photo


def open_record(
    record: Record,
    K: Sequence[float] | None = None,
    fov: float | None = None,
    distortion: Sequence[float] | None = None,
    lens: str = "standard",
    cropped: bool = False,
) -> Photo:
    """Open a record's photo.

    The camera is that of `K` (fx, fy, cx, cy) or `fov`, else the record's, else the photo's own.
    """
    image, camera, *_ = open_photo(record.path)
    if record.size not in (None, image.size) and (record.K or record.parts):
        raise VolpartsError(f"{record.path} is {image.size}, and its record is for {record.size} (width, height)")
    if K is not None:
        matrix = np.array([[K[0], 0, K[2]], [0, K[1], K[3]], [0, 0, 1]])
        camera = Camera.from_opencv(matrix, distortion, image.size, lens, cropped)
    elif fov is not None:
        camera = Camera.parse(Camera.from_fov(fov, image.size, lens=lens).K, distortion, image.size, lens)
    elif record.K:  # a record that states its size vouches for an off-centre K
        camera = Camera.from_opencv(record.K, distortion, image.size, lens, cropped or bool(record.size))
    elif distortion is not None or lens != "standard":
        raise VolpartsError("distortion and lens mean nothing without the K or fov that they were calibrated with")
    return Photo(image, camera, str(record.path))
