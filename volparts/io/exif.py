"""The camera that a photo's EXIF describes."""

import math
from dataclasses import replace
from numbers import Real

from PIL import ExifTags, Image

from volparts.geometry import Camera

Tag = ExifTags.Base
FILM_DIAGONAL = math.hypot(36, 24)  # millimetres, like the lengths below
# The range of 35 mm focal lengths that are believed
SHORTEST = 8
LONGEST = 1500
WIDEST_MAIN_LENS = 20  # of a phone
RESOLUTION_UNITS = {2: 25.4, 3: 10, 4: 1, 5: 0.001}
SENSOR_WIDTHS = (13.2, 17.3, 18.7, 22.3, 23.6, 28.1, 36, 44)
COMPACT_SENSOR_WIDTHS = (5.8, 6.2, 7.4)  # these are all 4:3
SMALLEST_SENSOR = 2200  # pixels across
# People resize photos to these widths, and sensors seldom have them.
EXPORT_SIZES = (2400, 2500, 2560, 3000, 3200, 3500, 3600, 3840, 4096, 5000)


def exif_camera(exif: Image.Exif, size: tuple[int, int]) -> Camera | None:
    """Return the camera that the tags give, or None if they give no focal length that can be believed."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    # Editors write all sorts, and 0 means unknown, as does 0/0.
    reals = {
        tag: value for tag, value in tags.items() if isinstance(value, Real) and getattr(value, "denominator", 1) != 0
    }
    numbers = {tag: float(value) for tag, value in reals.items() if float(value) > 0}
    recorded = numbers.get(Tag.ExifImageWidth, size[0]), numbers.get(Tag.ExifImageHeight, size[1])
    shape, recorded_shape = (max(sides) / min(sides) for sides in (size, recorded))
    # A focal length survives cropping but is wrong after it, so the picture must have a shape that cameras write.
    usual = _near(shape, (4 / 3, 3 / 2, 16 / 9), 0.01) or 1.99 < shape < 2.25  # or that of a phone's screen
    if not (usual and _near(shape, (recorded_shape,), 0.01)):
        return None
    # A wider picture is a strip across the whole of a 4:3 sensor.
    diagonal = math.hypot(*size) if shape < 1.6 else 1.25 * max(size)
    focals = (
        _film_focal(numbers, str(exif.get(Tag.Make, "")).lower()) * diagonal / FILM_DIAGONAL,
        _focal_over_sensor_width(numbers, max(recorded), shape) * max(size),
    )
    believed = (focal for focal in focals if SHORTEST <= focal * FILM_DIAGONAL / diagonal <= LONGEST)
    if (focal := next(believed, None)) is None:
        return None
    return replace(Camera.from_focal(focal, size, "exif"), crop_zoom=max(max(recorded) / max(size), 1))


def _film_focal(numbers: dict[int, float], make: str) -> float:
    """Return the 35 mm focal length with the digital zoom, which Apple has counted in already and Google has not."""
    focal = numbers.get(Tag.FocalLengthIn35mmFilm, 0)
    zoom = max(numbers.get(Tag.DigitalZoomRatio, 1), 1)
    counted = "apple" in make or ("google" not in make and focal / zoom >= WIDEST_MAIN_LENS)
    return focal if counted else focal * zoom


def _focal_over_sensor_width(numbers: dict[int, float], pixels: float, shape: float) -> float:
    """Return 0 unless the sensor's size is known. Resizing a photo changes its recorded width, but not the pitch."""
    unit = RESOLUTION_UNITS.get(int(numbers.get(Tag.FocalPlaneResolutionUnit, 2)), 0)
    width = pixels * unit / numbers.get(Tag.FocalPlaneXResolution, math.inf)
    known = SENSOR_WIDTHS + COMPACT_SENSOR_WIDTHS * (shape < 1.4)
    resized = pixels in EXPORT_SIZES or pixels < SMALLEST_SENSOR
    return numbers.get(Tag.FocalLength, 0) / width if _near(width, known, 0.04) and not resized else 0


def _near(value: float, choices: tuple[float, ...], tolerance: float) -> bool:
    return any(abs(value / choice - 1) < tolerance for choice in choices)
