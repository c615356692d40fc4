"""`volparts infer`: photos in, a result file and an overlay for each out."""

from typing import Any

from volparts.cli.batch.folder import OutputFolder
from volparts.cli.batch.worker import Job
from volparts.cli.photos import Batch, output_folder, own_share, say, say_where
from volparts.common.errors import OVERCROWDED, VolpartsError
from volparts.common.outputs import by_products, say_left_over
from volparts.config.commands import InferConfig
from volparts.data.inputs import OVERLAY, list_inputs
from volparts.io.transforms import check_export_options
from volparts.report import Report

MUCH = 0.25  # the unexplained share of a photo's solids from which the command says so
UNCERTAIN = 0.05  # likewise, the spread of its metres


def run(arguments: list[str], config: InferConfig) -> int:
    for kind in config.export or []:
        check_export_options(kind, bool(config.scales or config.start), config.camera_to_world, config.margin)
    output = output_folder(config)
    everything = list_inputs(arguments, output)
    if config.depth and len(everything) > 1:
        raise VolpartsError("depth=FILE belongs to one photo: for several, list them in a manifest with use_depth=true")
    if config.start and len(everything) > 1:
        raise VolpartsError("start=RESULT belongs to one photo")
    inputs, tag = own_share(everything, config.shard)
    batch = Batch(Job(".parts:FindParts", config), inputs, "Finding parts", folder=OutputFolder.for_parts(config))
    report = Report()
    for index, (stored, preview) in batch:
        source = inputs[index]
        report.add(index, source.label, f"{stored.name.as_posix()}{OVERLAY}" if config.overlay else None, preview)
        say_where(source, stored, output)
        if len(inputs) <= 20:
            say(f"{source.file}: {_summary(preview['parts'])}")
        if (preview["unexplained"] or 0) > MUCH and config.approximate is not False and not config.points_out:
            say(f"{source.file}: no part explains {preview['unexplained']:.0%} of what is solid in it")
        if preview["overcrowded"]:
            say(f"{source.file}: it {OVERCROWDED}")
        if (spread := preview["metres_spread"]) > UNCERTAIN:
            say(f"{source.file}: its focal length is a guess, so its metres may be {spread:.0%} out: give K or fov")
        if preview["unscaled"]:
            say(f"{source.file}: {preview['unscaled']} of its parts got no metres, and are under unscaled_parts")
    if config.report or (config.report is None and len(everything) > 1):
        report.write(output, tag, batch.failures)
    else:
        say_left_over([*by_products(output / f"report{tag}.html"), *by_products(output / f"parts{tag}.csv")])
    return batch.finish(output / f"failures{tag}.csv", output)


def _summary(parts: list[dict[str, Any]]) -> str:
    listed = [f"{part['volume']} {part['probability_text']}" for part in parts if not part["approximate"]]
    if approximate := len(parts) - len(listed):
        listed.append(f"{approximate} approximate")
    return ", ".join(listed) or "no parts"
