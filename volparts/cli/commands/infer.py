"""`volparts infer`: photos in, a result file and an overlay for each out."""

from volparts.cli.batch.folder import OutputFolder
from volparts.cli.batch.worker import Job
from volparts.cli.photos import Batch, output_folder, own_share, say, say_where
from volparts.common.errors import VolpartsError
from volparts.common.outputs import by_products, say_left_over
from volparts.config.commands import InferConfig
from volparts.data.inputs import OVERLAY, list_inputs
from volparts.io.transforms import check_export_options
from volparts.report import Report


def run(arguments: list[str], config: InferConfig) -> int:
    for kind in config.export or []:
        check_export_options(kind, bool(config.scales), config.camera_to_world, config.margin)
    output = output_folder(config)
    everything = list_inputs(arguments, output)
    if config.depth and len(everything) > 1:
        raise VolpartsError("depth=FILE belongs to one photo: for several, list them in a manifest with use_depth=true")
    inputs, tag = own_share(everything, config.shard)
    batch = Batch(Job(".parts:FindParts", config), inputs, "Finding parts", folder=OutputFolder.for_parts(config))
    report = Report()
    for index, (stored, preview) in batch:
        source = inputs[index]
        report.add(index, source.label, f"{stored.name.as_posix()}{OVERLAY}" if config.overlay else None, preview)
        say_where(source, stored, output)
        if len(inputs) <= 20:
            parts = [f"{part['volume']} {part['probability']:.2f}" for part in preview["parts"]]
            say(f"{source.file}: {', '.join(parts) or 'no parts'}")
        if preview["unscaled"]:
            say(f"{source.file}: {preview['unscaled']} of its parts got no metres, and are under unscaled_parts")
    if config.report or (config.report is None and len(everything) > 1):
        report.write(output, tag, batch.failures)
    else:
        say_left_over([*by_products(output / f"report{tag}.html"), *by_products(output / f"parts{tag}.csv")])
    return batch.finish(output / f"failures{tag}.csv", output)
