"""`volparts import`: a manifest from BOP scenes or LabelMe's files."""

import hashlib
import os
from pathlib import Path

from volparts.common.errors import VolpartsError
from volparts.common.outputs import write_together
from volparts.config import check_choice
from volparts.config.commands import ImportConfig
from volparts.data.importers import read_bop, read_labelme
from volparts.io.formats import json_bytes


def run(arguments: list[str], config: ImportConfig) -> int:
    kind = arguments[0]
    folder = Path(arguments[1]).expanduser().resolve()
    output = Path(config.output).expanduser()
    check_choice("the format", kind, ("bop", "labelme"))
    if output.suffix != ".json":
        raise VolpartsError(f"output must name a .json file, not {output}")
    if kind == "labelme":
        records = list(read_labelme(folder, config.complete))
    elif config.objects is None:
        raise VolpartsError("BOP names no volumes: give objects=FILE, with lines such as `4: cylinder`")
    else:
        models = Path(config.models).expanduser() if config.models else None
        records = list(read_bop(folder, Path(config.objects).expanduser(), models, config.complete))
    if not records:
        raise VolpartsError(f"{folder} holds no {kind} labels")
    pictures = {}
    for record in records:
        if isinstance(content := record["file"], bytes):
            name = f"{output.stem}_images/{hashlib.sha256(content).hexdigest()[:16]}.png"
            record["file"] = output.resolve().parent / name
            pictures[name] = content
        record |= {
            key: Path(os.path.relpath(record[key], output.resolve().parent)).as_posix()
            for key in ("file", "depth")
            if key in record
        }
    write_together(output, pictures | {output.name: json_bytes(records)})
    print(f"{output} lists {sum(len(record['parts']) for record in records)} parts in {len(records)} photos")
    return 0
