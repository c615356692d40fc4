"""`volparts index`: store the objects of photos or result files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from volparts.cli.batch.worker import Job
from volparts.cli.photos import Batch
from volparts.common.files import path_digest
from volparts.config.commands import PhotoConfig
from volparts.data.inputs import list_inputs

SAVE_EVERY = 500  # photos, so that a stopped run loses little


def run(arguments: list[str], config: PhotoConfig) -> int:
    path, inputs = Path(config.output).expanduser(), list_inputs(arguments, results=True)
    from volparts.retrieval import ShapeIndex, read_index, write_index

    def current() -> ShapeIndex:
        return read_index(path) if path.exists() else ShapeIndex()

    def store(scenes: list[Any], last: bool = False) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):  # another process may be adding to it too
            index = current().added(scenes)
            write_index(
                index.of_photos([not has_left(photo["path"]) for photo in index.photos]) if last else index, path
            )

    def has_left(photo: str) -> bool:
        """Elsewhere than in the folders just searched, a missing photo may be on a disk that is not mounted."""
        return photo.startswith(folders) and not os.path.exists(photo)

    folders = tuple(os.path.join(folder, "") for folder in map(_absolute, arguments) if os.path.isdir(folder))
    known, scenes = [photo["made_from"] for photo in current().photos], []
    task = ".scenes:ReadScenes" if all(source.is_result for source in inputs) else ".scenes:FindScenes"
    batch = Batch(Job(task, config, (known,)), inputs, "Finding objects")
    for number, scene in batch:
        if scene:  # else the index has it already
            # A result file stands in for its photo, unless the photo's path leads to it from here.
            scene = replace(scene, file=scene.file or inputs[number].file)
            is_here = path_digest(scene.file) == scene.path_digest and os.path.exists(_absolute(scene.file))
            scenes.append((scene, _absolute(scene.file if is_here else inputs[number].file)))
        if len(scenes) >= max(SAVE_EVERY, len(known) // 10):
            store(scenes)
            scenes = []
    store(scenes, last=True)
    return batch.finish(path.with_name(f"{path.name}.failures.csv"), f"{path}, which holds {len(current())} objects")


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
