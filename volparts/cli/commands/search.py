"""`volparts search`: the stored objects of most like shape."""

import os
from dataclasses import replace
from pathlib import Path

from volparts.cli.batch.worker import Job
from volparts.cli.photos import Batch, output_folder, say
from volparts.common.errors import VolpartsError
from volparts.common.files import path_digest
from volparts.common.outputs import by_product_place, by_products, check_free, say_left_over, write_together
from volparts.config.commands import SearchConfig
from volparts.data.inputs import MATCHES, is_absolute, list_inputs
from volparts.io.formats import json_bytes, picture_bytes


def run(arguments: list[str], config: SearchConfig) -> int:
    output = output_folder(config)
    path = Path(config.index).expanduser()
    inputs = list_inputs(arguments, results=True)
    if len(inputs) > 1:
        raise VolpartsError(f"search takes one photo, and {arguments[0]} holds {len(inputs)}")
    if not path.is_file():
        raise VolpartsError(f"there is no index {path}: make one with `volparts index`")
    from volparts.retrieval import read_index
    from volparts.retrieval.index import chosen_object
    from volparts.retrieval.sheet import draw_sheet

    index = read_index(path)
    (source,) = inputs
    listing = output / f"{source.name}.matches.json"
    sheet = output / f"{source.name}{MATCHES}"
    file = source.file
    check_free(listing)
    task = ".scenes:ReadScenes" if source.is_result else ".scenes:FindScenes"
    if not (scene := dict(Batch(Job(task, config), inputs, "Finding objects")).get(0)):
        say_left_over([*by_products(listing), *by_products(sheet)])
        return 1
    scene = scene.conformed().named()
    hits = index.search(scene, config.top, config.object)
    if not all(os.path.exists(hit.path) for hit in hits):
        there = [os.path.exists(photo["path"]) for photo in index.photos]
        if any(there):  # else the index has been passed on without its photos
            hits = index.of_photos(there).search(scene, config.top, config.object)
        say(f"{there.count(False)} of the index's {len(there)} photos are missing" + ", and are left out" * any(there))
    matches = [
        {
            "rank": rank,
            "cost": hit.cost,
            "file": Path(hit.file).name if is_absolute(hit.file) else hit.file,  # people pass this listing on
            "path_digest": path_digest(hit.path),
            "object": hit.object,
            "pairs": hit.pairs,
        }
        for rank, hit in enumerate(hits, 1)
    ]
    files = {listing.name: json_bytes({"query": source.label, "matches": matches})}
    if not hits:
        write_together(listing, files)
        say_left_over(by_products(sheet))
        say(f"{file}: no parts to search for" if not scene.parts else f"{path} holds no objects")
        return 0
    number = chosen_object(scene, config.object)
    for rank, hit in enumerate(hits, 1):
        volumes = ", ".join(part.volume for part in hit.scene.parts)
        say(f"{rank:3}  {hit.cost:6.2f}  {hit.file}  object {hit.object}: {volumes}")
    query = replace(scene, parts=[part for part in scene.parts if part.object == number])
    sheet = by_product_place(sheet)
    files[sheet.name] = picture_bytes(draw_sheet(query, scene.file or file, hits))
    write_together(listing, files)
    say(f"The contact sheet is {sheet}")
    return 0
