"""What every task on photos needs: the model, each photo with its camera, and a digest of what shapes its result."""

import hashlib
import json
from pathlib import Path
from typing import Any

from volparts import __version__
from volparts.errors import VolpartsError
from volparts.files import file_digest, path_digest
from volparts.geometry import Camera
from volparts.io.inputs import Input, notes_of
from volparts.io.manifests import Record
from volparts.io.photos import Photo, open_record
from volparts.model import load
from volparts.paths import INDEX, checkpoint_folder
from volparts.settings import ADJUSTABLE, CIRCUMSTANCES

# These say which files to write, or are known by their contents.
IMMATERIAL = (*CIRCUMSTANCES, "overlay", "stages", "export", "report", "shard", "checkpoint", "cues")


class PhotoTask:
    def __init__(self, config: dict[str, Any]) -> None:
        settings = {key: config[key] for key in ADJUSTABLE if config.get(key) is not None}
        self.config = config
        self.model = load(
            config["checkpoint"], config["device"], cues=config["cues"], backbone=config["backbone"], **settings
        )
        files = [checkpoint_folder(config["checkpoint"], config["cues"]) / INDEX]
        files += [Path(config[key]).expanduser() for key in ("mask", "depth") if config.get(key)]
        material = {key: value for key, value in config.items() if key not in IMMATERIAL}
        self.recipe = [__version__, material, *map(file_digest, files)]

    def made_from(self, record: Record) -> str:
        files = [record.path, *([record.depth] if record.depth and self.config.get("use_depth") else [])]
        contents = [file_digest(file) if file.is_file() else None for file in files]
        return hashlib.sha256(
            json.dumps(
                [self.recipe, path_digest(record.path), record.K, record.size, record.depth_scale, contents]
            ).encode()
        ).hexdigest()[:24]

    def is_done(self, source: Input, made_from: str, wanted: list[str], possible: list[str]) -> bool:
        """Whether the files with the `wanted` suffixes are there and up to date. Stale ones are removed.

        The first suffix is that of the file which is written last and records what they were made from.
        """
        notes = notes_of(source.file(self.config["output"], wanted[0]))
        if notes.get("made_from") == made_from:
            return all(source.file(self.config["output"], suffix).exists() for suffix in wanted)
        if notes.get("path_digest") == path_digest(source.record.path):
            for suffix in reversed(possible):
                source.file(self.config["output"], suffix).unlink(missing_ok=True)
        return False


def open_with_camera(record: Record, config: dict[str, Any]) -> Photo:
    """The camera is the command line's, else the manifest's, else the photo's own."""
    photo = open_record(record)
    size, K = photo.image.size, record.K
    if config["K"] is not None:
        fx, fy, cx, cy = config["K"]
        K = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
    elif config["fov"] is not None:
        K = Camera.from_fov(config["fov"], size).K.tolist()
    if K is None and config["distortion"] is not None:
        raise VolpartsError("distortion means nothing without the K or fov that it was calibrated with")
    return photo if K is None else photo._replace(camera=Camera.from_opencv(K, config["distortion"], size))
