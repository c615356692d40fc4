"""`volparts index`: store the objects of photos or result files."""

import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from volparts.cli.photos import Batch, check_photo_settings
from volparts.io.inputs import list_inputs

SAVE_EVERY = 500  # photos, so that a stopped run loses little


def run(arguments: list[str], config: dict[str, Any]) -> int:
    check_photo_settings(config)
    path, inputs = Path(config["output"]).expanduser(), list_inputs(arguments, results=True)
    from volparts.retrieval import ShapeIndex, read_index, write_index

    def current() -> ShapeIndex:
        return read_index(path) if path.exists() else ShapeIndex()

    def store(scenes: list[Any]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):  # another process may be adding to it too
            write_index(current().added(scenes), path)

    known = [photo["made_from"] for photo in current().photos]
    files, scenes = [str(source.record.path) for source in inputs], []
    task = "scenes:ReadScenes" if all(source.is_result for source in inputs) else "scenes:FindScenes"
    batch = Batch(task, config | {"known": known}, inputs, files, "Finding objects")
    for number, scene in batch:
        if scene:  # else the index has it already
            scenes.append((scene, os.path.abspath(scene.file or files[number])))
        if len(scenes) >= max(SAVE_EVERY, len(known) // 10):
            store(scenes)
            scenes = []
    store(scenes)
    return batch.finish(path.with_name(f"{path.name}.failures.csv"), f"{path}, which holds {len(current())} objects")
