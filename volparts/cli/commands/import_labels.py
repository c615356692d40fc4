"""`volparts import`: a manifest from BOP scenes or LabelMe's files."""

import os
from pathlib import Path
from typing import Any

from volparts.errors import VolpartsError
from volparts.importers import read_bop, read_labelme
from volparts.io.formats import read_json, write_json
from volparts.settings import check_choice


def run(arguments: list[str], config: dict[str, Any]) -> int:
    kind, folder, output = arguments[0], Path(arguments[1]).expanduser().resolve(), Path(config["output"]).expanduser()
    check_choice("the format", kind, ("bop", "labelme"))
    check_choice("complete", config["complete"], (True, False))
    if output.suffix != ".json":
        raise VolpartsError(f"output must name a .json file, not {output}")
    if kind == "labelme":
        records = list(read_labelme(folder, config["complete"]))
    elif config["objects"] is None:
        raise VolpartsError("BOP names no volumes: give objects=FILE, with lines such as `4: cylinder`")
    else:
        models = config["models"] and Path(config["models"]).expanduser()
        records = list(read_bop(folder, Path(config["objects"]).expanduser(), models, config["complete"]))
    if not records:
        raise VolpartsError(f"{folder} holds no {kind} labels")
    for record in records:
        record |= {
            key: Path(os.path.relpath(record[key], output.resolve().parent)).as_posix()
            for key in ("file", "depth")
            if key in record
        }
    # It may be an input, or have been edited by hand.
    if output.exists() and read_json(output) != records:
        raise VolpartsError(f"{output} exists and would be overwritten: remove it, or choose another output")
    write_json(output, records)
    print(f"{output} lists {sum(len(record['parts']) for record in records)} parts in {len(records)} photos")
    return 0
