"""Training the cue network."""

import lightning
import torch

from volparts.cues.backbone import fingerprint, locate_backbone
from volparts.cues.decoder import Decoder
from volparts.io import checkpoints
from volparts.io.checkpoints import CueNetwork
from volparts.paths import INDEX
from volparts.synthetic.generator import SIZES
from volparts.training.cache import Records, cache_folder, read_record
from volparts.training.cue_data import CueExamples
from volparts.training.cue_module import CueModule
from volparts.training.fitting import Batches, fit
from volparts.training.run import Run
from volparts.training.shapes import RENDERING
from volparts.vocabulary import definitions_of, load_vocabulary, parse_vocabulary

CODE = (*RENDERING, "synthetic", "cues/backbone", "devices", "training/cue_data")


def train_cues(run: Run) -> CueNetwork:
    config, seed, folder = run.config["cue_network"], run.config["seed"], run.output / "cues"
    if (folder / INDEX).exists():
        return checkpoints.load_cue_network(folder)
    volumes = definitions_of(load_vocabulary(config["vocabulary"]))
    volumes |= {name: volumes[name] | {"weight": own} for name, own in config["weights"].items() if name in volumes}
    vocabulary, backbone = parse_vocabulary(volumes), locate_backbone(run.config["backbone"])
    cache = cache_folder(run.cache, "cue-scenes", CODE, volumes=volumes, backbone=fingerprint(backbone))
    splits = [
        Records(cache / stream, count, CueExamples(vocabulary, stream, backbone, run.device)).prepare(
            f"Rendering scenes ({stream})", run.workers
        )
        for stream, count in [("cues", config["scenes"]), ("validation", config["validation_scenes"])]
    ]
    lightning.seed_everything(seed, verbose=False)
    channels = read_record(splits[0][0])["tokens"].shape[-1]
    module = CueModule(Decoder(channels, config["width"]), config["learning_rate"])
    # A batch holds pictures of one size, which follows from a scene's index.
    batches = [
        Batches([own[first :: len(SIZES)] for first in range(len(SIZES))], config["batch"], seed) for own in splits
    ]
    metrics = fit(run, "cues", module, batches, config["epochs"])
    if run.rank.number == 0:
        made_by = run.recipe["cue_network"] | {"seed": seed, "trainer": run.config["trainer"]}
        description = {"channels": channels, "width": config["width"], "backbone_sha256": fingerprint(backbone)}
        checkpoints.save_cue_network(
            CueNetwork(module.decoder, description | {"config": made_by, "metrics": metrics}), folder
        )
    if run.rank.total > 1:
        torch.distributed.barrier()
    return checkpoints.load_cue_network(folder)
