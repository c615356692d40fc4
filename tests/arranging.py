"""Made-up results: parts set down on a floor, with no photo and no model."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from volparts import Camera, Part, Scene
from volparts.parts import Ground
from volparts.vocabulary import load_vocabulary

VOLUMES = load_vocabulary("paper")
CAMERA = Camera.from_fov(50, (640, 480))


def piece(volume, size, at, angles=(0, 0, 0), probability=0.9, **fields):
    """Return a part in a frame with z up, the floor at 0, and the camera over the origin, facing y."""
    shape = {"tapered_cylinder": {"taper": 0.4}, "bent_ellipsoid": {"bend": 1.0}}.get(volume, {})
    rotation = Rotation.from_euler("xyz", angles).as_matrix()
    return Part(volume, probability, np.array(size, float), shape, rotation, np.array(at, float), **fields)


def arranged(*pieces, height=0.5, pitch=0.55):
    """Return the scene, in metres, as a camera at that height sees it when it looks down by `pitch`."""
    ground = Ground(np.array([0, -np.cos(pitch), -np.sin(pitch)]), height)
    to_camera = np.linalg.inv(ground.camera_to_world)
    parts = []
    for number, part in enumerate(pieces):
        rotation = to_camera[:3, :3] @ part.rotation
        translation = to_camera[:3] @ [*part.translation, 1]
        parts.append(replace(part, id=number, rotation=rotation, translation=translation))
    return Scene(parts, CAMERA, dict(VOLUMES), units="metres", ground=ground)


def crowd():
    """Return five objects that touch each other. One is a stool of two parts, of which one is approximate."""
    return arranged(
        piece("cuboid", (0.2, 0.1, 0.06), (0, 0.8, 0.03), object=0),
        piece("cylinder", (0.06, 0.06, 0.1), (0.03, 0.8, 0.11), object=1),
        piece("tapered_cylinder", (0.08, 0.08, 0.1), (0.141, 0.8, 0.05), object=2),
        piece("ellipsoid", (0.057, 0.06, 0.063), (-0.13, 0.8, 0.03), object=3),
        piece("cuboid", (0.08, 0.08, 0.02), (0, 0.65, 0.05), (0, 0, 0.4), object=4),
        piece("cylinder", (0.05, 0.05, 0.04), (0, 0.65, 0.02), object=4, approximate=True),
    )


def room(count=100):
    """Return stacks of five parts each on a room's floor. One part in eight is named, and the rest are approximate."""
    random = np.random.default_rng(0)
    pieces = []
    for number in range(count):
        stack, level = divmod(number, 5)
        row, column = divmod(stack, 5)
        volume = ["cuboid", "cylinder", "cuboid", "tapered_cylinder", "ellipsoid"][level]
        width = random.uniform(0.3, 0.45) * (1 - level / 6)
        at = (0.7 * (column - 2) + 0.2 * (row % 2), 3.4 + 0.8 * row, 0.08 + 0.16 * level)
        fields = {"probability": random.uniform(0.3, 1), "object": stack, "approximate": number % 8 > 0}
        pieces.append(piece(volume, (width, width, 0.16), at, (0, 0, random.uniform(0, 1)), **fields))
    return arranged(*pieces, height=1.8, pitch=0.33)
