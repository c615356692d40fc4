"""Scoring how a photo's parts are put together: its objects, distances, ground and lens."""

import itertools
import math
from collections import defaultdict

import numpy as np
import torch

from volparts.experiments.evaluation.labels import Annotated
from volparts.experiments.evaluation.matching import volume_iou
from volparts.parts import Part
from volparts.scene import Scene

SUNKEN = 0.15  # of a part's diagonal
SHARES = (
    "one_object_kept_together",
    "two_objects_kept_apart",
    "sunken",
    "ground_found",
    "false_ground",
)  # the rest are medians


def layout_errors(truth: Annotated, scene: Scene, matched: dict[int, Part]) -> dict[str, list[float]]:
    """Measure how well a scene's parts and ground are placed.

    `matched` holds what was found for each required true part, by its index.
    """
    errors = defaultdict[str, list[float]](list)
    true = truth.parts
    for a, b in itertools.combinations(matched, 2):
        if true[a].object is not None and true[b].object is not None:
            together = true[a].object == true[b].object
            joined = matched[a].object == matched[b].object
            errors["one_object_kept_together" if together else "two_objects_kept_apart"].append(together == joined)
    if truth.photo.camera.guessed and not truth.camera.guessed:
        errors["focal_error"].append(abs(scene.camera.K[0, 0] / truth.camera.K[0, 0] - 1))
    if truth.ground and scene.ground:
        errors["ground_degrees"].append(
            math.degrees(math.acos(np.clip(scene.ground.normal @ truth.ground.normal, -1, 1)))
        )
    if scene.parts and (truth.ground or truth.rendered):
        errors["ground_found" if truth.ground else "false_ground"].append(scene.ground is not None)

    solids = {index: solid for index in matched if (solid := true[index].solid)}
    scales = {
        index: float(solid.translation.norm()) / np.linalg.norm(matched[index].translation)
        for index, solid in solids.items()
    }
    for a, b in itertools.combinations(solids, 2):
        if true[a].object is None or true[a].object != true[b].object:
            errors["distance_error"].append(math.expm1(abs(math.log(scales[a] / scales[b]))))
    for index, solid in solids.items():
        part = matched[index]
        volume = truth.vocabulary[matched[index].volume]
        if truth.ground:
            scaled = part.scaled(float(np.median([*scales.values()])))
            lowest = (
                scaled.solid.place(volume.mesh.vertices).numpy() @ truth.ground.normal
            ).min() + truth.ground.height
            errors["sunken"].append(lowest < -SUNKEN * np.linalg.norm(scaled.size))
        if true[index].object is not None and sum(other.object == true[index].object for other in true) > 1:
            scale = torch.tensor(np.median([scales[n] for n in solids if true[n].object == true[index].object])).float()
            errors["compound_iou3d"].append(
                volume_iou(volume, part.solid, truth.vocabulary[true[index].volumes[0]], solid, scale)
            )
    return dict(errors)
