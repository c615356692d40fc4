"""`volparts surfaces`: photos in, a label map and an overlay for each out."""

from typing import Any

from volparts.cli.photos import Batch, check_photo_settings, output_folder, own_share
from volparts.io.inputs import SURFACES, list_inputs, name_outputs


def run(arguments: list[str], config: dict[str, Any]) -> int:
    check_photo_settings(config)
    output = output_folder(config)
    inputs, tag = own_share(name_outputs(list_inputs(arguments, output), output, SURFACES), config["shard"])
    batch = Batch(
        "surfaces:LabelSurfaces", config, inputs, [str(own.record.path) for own in inputs], "Labelling surfaces"
    )
    list(batch)
    return batch.finish(output / f"surface_failures{tag}.csv", output)
