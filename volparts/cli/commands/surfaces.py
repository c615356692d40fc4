"""`volparts surfaces`: photos in, a label map and an overlay for each out."""

from volparts.cli.batch.folder import OutputFolder
from volparts.cli.batch.worker import Job
from volparts.cli.photos import Batch, output_folder, own_share, say_where
from volparts.config.commands import SurfacesConfig
from volparts.data.inputs import list_inputs


def run(arguments: list[str], config: SurfacesConfig) -> int:
    output = output_folder(config)
    inputs, tag = own_share(list_inputs(arguments, output), config.shard)
    folder = OutputFolder.for_surfaces(config)
    batch = Batch(Job(".surfaces:LabelSurfaces", config), inputs, "Labelling surfaces", folder=folder)
    for index, stored in batch:
        say_where(inputs[index], stored, output)
    return batch.finish(output / f"surface_failures{tag}.csv", output)
