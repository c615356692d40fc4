"""`volparts infer`: photos in, a result file and an overlay for each out."""

import re
from pathlib import Path
from typing import Any

from volparts.cli.photos import Batch, check_photo_settings, output_folder, own_share, say
from volparts.errors import VolpartsError
from volparts.io.inputs import EXPORTS, OVERLAY, RESULT, list_inputs, name_outputs
from volparts.io.transforms import check_export_options
from volparts.report import Report
from volparts.settings import check_choice, check_number, check_selection


def run(arguments: list[str], config: dict[str, Any]) -> int:
    config["export"] = config["export"] or []
    _check(config)
    output = output_folder(config)
    everything = name_outputs(list_inputs(arguments, output), output, RESULT, [config["mask"], config["depth"]])
    if config["depth"] and len(everything) > 1:
        raise VolpartsError("depth=FILE belongs to one photo: for several, list them in a manifest with use_depth=true")
    inputs, tag = own_share(everything, config["shard"])
    files, report = [str(source.record.path) for source in inputs], Report()
    batch = Batch("parts:FindParts", config, inputs, files, "Finding parts")
    for index, preview in batch:
        overlay = f"{inputs[index].name.as_posix()}{OVERLAY}" if config["overlay"] else None
        report.add(index, files[index], overlay, preview)
        if len(inputs) <= 20:
            parts = [f"{part['volume']} {part['probability']:.2f}" for part in preview["parts"]]
            say(f"{files[index]}: {', '.join(parts) or 'no parts'}")
        if preview["unscaled"]:
            say(f"{files[index]}: {preview['unscaled']} of its parts got no metres, and are under unscaled_parts")
    if config["report"] or (config["report"] is None and len(everything) > 1):
        failures = [(files[index], cause) for index, cause in sorted(batch.failures.items())]
        report.write(output, tag, failures)
    return batch.finish(output / f"failures{tag}.csv", output)


def _check(config: dict[str, Any]) -> None:
    check_photo_settings(config)
    check_selection(config["box"], config["point"], config["mask"])
    check_choice("report", config["report"], (True, False, None))
    for key in ("mask", "depth"):
        if config[key] and not Path(config[key]).expanduser().is_file():
            raise VolpartsError(f"{key}: there is no file {config[key]}")
    scales = [key for key in ("depth", "use_depth", "known_length") if config[key]]
    if len(scales) > 1:
        raise VolpartsError(f"give only one of {' and '.join(scales)}")
    if config["depth_scale"] is not None:
        check_number("depth_scale", config["depth_scale"], 1e-9, 1e3)
    if length := config["known_length"]:
        check_number("known_length", length[0], 1e-6, 1e6)
        if not re.fullmatch(r"(\d+(,[xyz])?)?", ",".join(map(str, length[1:]))):
            raise VolpartsError(f"known_length must be METRES[,PART[,AXIS]], such as 0.12,0,z, not {length}")
    for kind in config["export"]:
        check_choice("export", kind, EXPORTS)
        check_export_options(kind, bool(scales), config["camera_to_world"], config["margin"])
