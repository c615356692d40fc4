"""Scenes in the format of the BOP benchmark, whose lengths are millimetres."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from volparts.common.errors import VolpartsError
from volparts.common.progress import progress
from volparts.common.yaml_files import read_yaml
from volparts.config import check_choice, check_number
from volparts.data.inputs import PHOTO_SUFFIXES, walk
from volparts.io.formats import read_json

LEAST_VISIBLE = 0.3  # of an object, where the scene says how much is
AXES = ("x", "y", "z", "-x", "-y", "-z")


def read_bop(folder: Path, objects_file: Path, models_file: Path | None, complete: bool) -> Iterator[dict[str, Any]]:
    """Read a folder of BOP scenes as a manifest's records.

    Each listed object becomes one part that fills its model's bounding box.
    """
    truths = [path for path in walk(folder) if re.fullmatch(r"scene_gt(?!_info|_coco)(_.+)?\.json", path.name)]
    if not truths:
        raise VolpartsError(f"{folder} holds no scene_gt.json or scene_gt_CAMERA.json")
    places = (
        path for parent in (folder, *folder.parents[:2]) for path in sorted(parent.glob("models*/models_info.json"))
    )
    if not (models_file := models_file or next(places, None)):
        raise VolpartsError(f"found no models*/models_info.json in or above {folder}: give models=FILE")
    objects = _objects(objects_file)
    models = read_json(models_file)
    for truth in truths:
        try:
            yield from _frames(truth, objects, models, complete)
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise VolpartsError(f"{truth.parent} or {models_file} has a missing or wrong field: {error}") from error


def _objects(path: Path) -> dict[str, dict[str, Any]]:
    try:
        listed = dict(read_yaml(path))
        objects = {
            str(int(key)): entry if isinstance(entry, dict) else {"volume": entry} for key, entry in listed.items()
        }
    except (TypeError, ValueError) as error:
        raise VolpartsError(f"{path} must map object numbers to volumes: {error}") from error
    for number, fields in objects.items():
        if (
            not isinstance(fields.get("volume"), str)
            or not fields["volume"]
            or set(fields) - {"volume", "axis", "taper"}
        ):
            raise VolpartsError(f"{path}: object {number} takes a volume, and may take an axis and a taper")
        check_number(f"{path}: the taper of object {number}", fields.get("taper", 0), 0, 1)
        check_choice(f"{path}: the axis of object {number}", fields.get("axis", "z"), AXES)
    return objects


def _frames(truth: Path, objects: dict[str, Any], models: dict[str, Any], complete: bool) -> Iterator[dict[str, Any]]:
    """Read the frames of one camera. Where a scene has several, each one's files and folders end in its name."""
    folder = truth.parent
    camera = truth.stem.removeprefix("scene_gt")
    cameras = read_json(folder / f"scene_camera{camera}.json")
    info = folder / f"scene_gt_info{camera}.json"
    visibility = read_json(info) if info.exists() else None
    pictures = _pictures(folder / name for name in (camera[1:], f"gray{camera}", f"rgb{camera}") if name)
    depths = _pictures([folder / f"depth{camera}"])
    for frame, instances in progress(read_json(truth).items(), f"Importing {folder.name}{camera}"):
        if (name := f"{int(frame):06}") not in pictures:
            raise VolpartsError(f"{folder / f'rgb{camera}'} has no picture {name}")
        parts = [
            _part(instance, objects[number], models[number])
            for index, instance in enumerate(instances)
            if (number := str(int(instance["obj_id"]))) in objects
            and (not visibility or visibility[frame][index]["visib_fract"] >= LEAST_VISIBLE)
        ]
        record = {"file": pictures[name], "K": np.reshape(cameras[frame]["cam_K"], (3, 3)).tolist(), "parts": parts}
        with Image.open(pictures[name]) as picture:  # some sets are crops, whose K is believed only with their size
            record |= {"width": picture.width, "height": picture.height}
        if name in depths:
            record |= {"depth": depths[name], "depth_scale": cameras[frame].get("depth_scale", 1) / 1000}
        yield record | {"complete": complete and len(parts) == len(instances)}


def _pictures(folders: Iterable[Path]) -> dict[str, Path]:
    return {
        path.stem: path
        for candidate in folders
        for path in candidate.glob("*")
        if path.suffix.lower() in PHOTO_SUFFIXES
    }


def _part(instance: dict[str, Any], kind: dict[str, Any], model: dict[str, float]) -> dict[str, Any]:
    low, size = (np.array([model[f"{prefix}_{axis}"] for axis in "xyz"]) for prefix in ("min", "size"))
    axis = AXES.index(kind.get("axis", "z"))
    to_model = np.roll(np.eye(3), axis + 1, 0) * ([1, 1, 1] if axis < 3 else [1, -1, -1])
    rotation = np.reshape(instance["cam_R_m2c"], (3, 3))
    return {
        "volume": kind["volume"],
        "object_name": f"obj_{int(instance['obj_id']):06}",
        "size": (size @ np.abs(to_model) / 1000).tolist(),
        "shape": {"taper": float(kind["taper"])} if "taper" in kind else {},
        "rotation": (rotation @ to_model).tolist(),
        "translation": ((rotation @ (low + size / 2) + np.ravel(instance["cam_t_m2c"])) / 1000).tolist(),
    }
