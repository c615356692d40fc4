"""Scenes in the format of the BOP benchmark, whose lengths are millimetres."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from volparts.errors import VolpartsError
from volparts.io.formats import read_json
from volparts.settings import check_choice

LEAST_VISIBLE = 0.3  # of an object, where the scene says how much is
AXES = ("x", "y", "z", "-x", "-y", "-z")


def read_bop(folder: Path, objects_file: Path, models_file: Path | None, complete: bool) -> Iterator[dict[str, Any]]:
    """Each listed object becomes one part that fills its model's bounding box."""
    scenes = sorted(path.parent for path in folder.rglob("scene_gt.json"))
    if not scenes:
        raise VolpartsError(f"{folder} holds no scene_gt.json")
    places = (own / "models" / "models_info.json" for own in (folder, *folder.parents[:2]))
    if not (models_file := models_file or next((path for path in places if path.is_file()), None)):
        raise VolpartsError(f"found no models/models_info.json in or above {folder}: give models=FILE")
    objects, models = _objects(objects_file), read_json(models_file)
    for scene in scenes:
        try:
            yield from _scene(scene, objects, models, complete)
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise VolpartsError(f"{scene} or {models_file} has a missing or wrong field: {error}") from error


def _objects(path: Path) -> dict[str, dict[str, Any]]:
    try:
        listed = dict(yaml.safe_load(path.read_bytes()))
        objects = {str(int(key)): {"volume": own} if isinstance(own, str) else dict(own) for key, own in listed.items()}
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise VolpartsError(f"{path} must map object numbers to volumes: {' '.join(str(error).split())}") from error
    for number, fields in objects.items():
        if "volume" not in fields or set(fields) - {"volume", "axis", "taper"}:
            raise VolpartsError(f"{path}: object {number} takes a volume, and may take an axis and a taper")
        check_choice(f"{path}: the axis of object {number}", fields.get("axis", "z"), AXES)
    return objects


def _scene(folder: Path, objects: dict[str, Any], models: dict[str, Any], complete: bool) -> Iterator[dict[str, Any]]:
    cameras, info = read_json(folder / "scene_camera.json"), folder / "scene_gt_info.json"
    visibility = read_json(info) if info.exists() else None
    pictures = {path.stem: path for kind in ("gray", "rgb") for path in folder.glob(f"{kind}/*")}
    for frame, instances in read_json(folder / "scene_gt.json").items():
        if (name := f"{int(frame):06}") not in pictures:
            raise VolpartsError(f"{folder / 'rgb'} has no picture {name}")
        parts = [
            _part(instance, objects[number], models[number])
            for index, instance in enumerate(instances)
            if (number := str(instance["obj_id"])) in objects
            and (not visibility or visibility[frame][index]["visib_fract"] >= LEAST_VISIBLE)
        ]
        record = {"file": pictures[name], "K": np.reshape(cameras[frame]["cam_K"], (3, 3)).tolist(), "parts": parts}
        if (depth := folder / "depth" / f"{name}.png").exists():
            record |= {"depth": depth, "depth_scale": cameras[frame].get("depth_scale", 1) / 1000}
        yield record | {"complete": complete and len(parts) == len(instances)}


def _part(instance: dict[str, Any], kind: dict[str, Any], model: dict[str, float]) -> dict[str, Any]:
    low, size = (np.array([model[f"{prefix}_{axis}"] for axis in "xyz"]) for prefix in ("min", "size"))
    axis = AXES.index(kind.get("axis", "z"))
    to_model = np.roll(np.eye(3), axis + 1, 0) * ([1, 1, 1] if axis < 3 else [1, -1, -1])
    rotation = np.reshape(instance["cam_R_m2c"], (3, 3))
    return {
        "volume": kind["volume"],
        "object_name": f"obj_{instance['obj_id']:06}",
        "size": (size @ np.abs(to_model) / 1000).tolist(),
        "shape": {"taper": float(kind["taper"])} if "taper" in kind else {},
        "rotation": (rotation @ to_model).tolist(),
        "translation": ((rotation @ (low + size / 2) + np.ravel(instance["cam_t_m2c"])) / 1000).tolist(),
    }
