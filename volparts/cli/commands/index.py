"""`volparts index`: store the objects of photos or result files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from volparts.cli.batch.folder import Origin
from volparts.cli.batch.worker import Job
from volparts.cli.photos import Batch, say
from volparts.common.files import path_digest, picture_digest
from volparts.config.commands import PhotoConfig
from volparts.data.inputs import Input, list_inputs, notes_of

SAVE_EVERY = 500  # photos, so that a stopped run loses little


def run(arguments: list[str], config: PhotoConfig) -> int:
    path = Path(config.output).expanduser()
    inputs = list_inputs(arguments, results=True)
    from volparts.retrieval import ShapeIndex, read_index, write_index

    def current() -> ShapeIndex:
        return read_index(path) if path.exists() else ShapeIndex()

    def store(scenes: list[Any], last: bool = False) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):  # another process may be adding to it too
            index = current().added(scenes)
            if last:
                index = index.of_photos([not is_out_of_date(photo) for photo in index.photos])
            write_index(index, path)

    def is_out_of_date(photo: dict[str, Any]) -> bool:
        # Elsewhere than in the folders just searched, a missing photo may be on a disk that is not mounted.
        has_left = photo["path"].startswith(folders) and not os.path.exists(photo["path"])
        return has_left or (photo["key"] in doubtful and _has_changed(photo["path"], photo["made_from"]))

    folders = tuple(os.path.join(folder, "") for folder in map(_absolute, arguments) if os.path.isdir(folder))
    stale = _stale_results(inputs)
    for result in stale:
        say(f"{result} is out of date, and is left out: its photo has changed or moved")
    inputs = [source for source in inputs if source.file not in stale]

    known = [photo["made_from"] for photo in current().photos]
    task = ".scenes:ReadScenes" if all(source.is_result for source in inputs) else ".scenes:FindScenes"
    batch = Batch(Job(task, config, (known,)), inputs, "Finding objects")
    scenes = []
    for number, scene in batch:
        if scene:  # else the index has it already
            # A result file stands in for its photo, unless the photo's path leads to it from here.
            scene = replace(scene, file=scene.file or inputs[number].file)
            is_here = _leads_to_photo(scene.file, scene.path_digest)
            scenes.append((scene, _absolute(scene.file if is_here else inputs[number].file)))
        if len(scenes) >= max(SAVE_EVERY, len(known) // 10):
            store(scenes)
            scenes = []
    # The index may hold what these photos showed before, and nothing has replaced it.
    doubtful = {*stale.values(), *(path_digest(inputs[number].record.path) for number in batch.causes)}
    store(scenes, last=True)
    return batch.finish(path.with_name(f"{path.name}.failures.csv"), f"{path}, which holds {len(current())} objects")


def _stale_results(inputs: list[Input]) -> dict[str, str | None]:
    """Find the result files whose photo has changed, or has moved and has a newer one. Each has its photo's key."""
    results = {source.file: notes_of(source.record.path) for source in inputs if source.is_result}
    stale = {}
    without_photo = {}
    pictures_here = set()
    for file, notes in results.items():
        picture = Origin.parse(notes.get("made_from")).picture
        photo = str(notes.get("file"))
        if not _leads_to_photo(photo, notes.get("path_digest")):
            without_photo[file] = picture
        elif _has_changed(photo, notes["made_from"]):
            stale[file] = notes["path_digest"]
        elif picture:
            pictures_here.add(picture)
    moved = [file for file, picture in without_photo.items() if picture in pictures_here]
    return stale | {file: results[file]["path_digest"] for file in moved}


def _leads_to_photo(file: str, digest: str | None) -> bool:
    return path_digest(file) == digest and os.path.exists(_absolute(file))


def _has_changed(photo: str, made_from: str | None) -> bool:
    then = Origin.parse(made_from).picture
    now = picture_digest(Path(_absolute(photo)))
    return bool(then and now) and then != now


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
