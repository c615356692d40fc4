"""`volparts search`: the stored objects of most like shape."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from volparts.cli.photos import Batch, check_photo_settings, output_folder, say
from volparts.errors import VolpartsError
from volparts.io.formats import write_json, write_picture
from volparts.io.inputs import MATCHES, list_inputs
from volparts.settings import check_number


def run(arguments: list[str], config: dict[str, Any]) -> int:
    check_photo_settings(config)
    check_number("top", config["top"], 1, 200, whole=True)
    output, path, inputs = (
        output_folder(config),
        Path(config["index"]).expanduser(),
        list_inputs(arguments, results=True),
    )
    if len(inputs) > 1:
        raise VolpartsError(f"search takes one photo, and {arguments[0]} holds {len(inputs)}")
    if not path.is_file():
        raise VolpartsError(f"there is no index {path}: make one with `volparts index`")
    from volparts.retrieval import read_index
    from volparts.retrieval.index import chosen_object
    from volparts.retrieval.sheet import draw_sheet

    index, file = read_index(path), str(inputs[0].record.path)
    task = "scenes:ReadScenes" if inputs[0].is_result else "scenes:FindScenes"
    if not (scene := dict(Batch(task, config, inputs, [file], "Finding objects")).get(0)):
        return 1
    hits, sheet = index.search(scene, config["top"], config["object"]), inputs[0].file(output, MATCHES)
    matches = [
        {"rank": rank, "cost": hit.cost, "file": hit.file, "object": hit.object} for rank, hit in enumerate(hits, 1)
    ]
    write_json(inputs[0].file(output, ".matches.json"), {"query": file, "matches": matches})
    if not hits:
        sheet.unlink(missing_ok=True)
        say(f"{file}: no parts to search for" if not scene.parts else f"{path} holds no objects")
        return 0
    number = chosen_object(scene, config["object"])
    entries = [
        ("query", scene.file or file, replace(scene, parts=[own for own in scene.parts if own.object == number]))
    ]
    for rank, hit in enumerate(hits, 1):
        volumes = ", ".join(own.volume for own in hit.scene.parts)
        say(f"{rank:3}  {hit.cost:6.2f}  {hit.file}  object {hit.object}: {volumes}")
        entries.append((f"{rank}. {Path(hit.file).name} ({hit.cost:.1f})", hit.path, hit.scene))
    write_picture(sheet, draw_sheet(entries))
    say(f"The contact sheet is {sheet}")
    return 0
