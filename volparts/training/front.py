"""The front end that a run trains on, and the key under which its cues are cached."""

import hashlib
from typing import NamedTuple

import safetensors.torch
from torch import nn

from volparts.cues import FrontEnd
from volparts.io.checkpoints import CueNetwork
from volparts.model import front_end_for
from volparts.training.cache import cache_folder
from volparts.training.cached_cues import CachedCues
from volparts.training.run import Run


class Front(NamedTuple):
    direct: FrontEnd
    cached: CachedCues
    key: str

    @classmethod
    def of(cls, run: Run, network: CueNetwork | None) -> "Front":
        direct = front_end_for(network, run.config["backbone"], run.device)
        code = ("geometry", "cues", "devices", "training/cached_cues")
        folder = cache_folder(run.cache, "cues", code, weights=weights_digest(network.decoder if network else None))
        return cls(direct, CachedCues(direct, folder), folder.name)


def weights_digest(module: nn.Module | None) -> str | None:
    if module is None:
        return None
    weights = {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
