"""The front end that a run trains on, and the key under which its cues are cached."""

import hashlib
from typing import NamedTuple

import safetensors.torch
from torch import nn

from volparts.components import CueNetwork
from volparts.cues import FrontEnd
from volparts.data.cache import cache_folder
from volparts.experiments.training.cues.cached import CachedCues
from volparts.experiments.training.run import Run
from volparts.model import front_end_for


class Front(NamedTuple):
    direct: FrontEnd
    cached: CachedCues
    key: str

    @classmethod
    def of(cls, run: Run, network: CueNetwork | None) -> "Front":
        direct = front_end_for(network, run.config.backbone, run.device)
        folder = cache_folder(run.cache, "cues", weights=weights_digest(network.decoder if network else None))
        return cls(direct, CachedCues(direct, folder), folder.name)


def weights_digest(module: nn.Module | None) -> str | None:
    if module is None:
        return None
    weights = {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
