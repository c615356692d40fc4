"""Cues on disk, so that the runs of a sweep pass each picture through the cue network only once."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import nn

from volparts.components import CueNetwork
from volparts.cues import CueBatch, Cues, FrontEnd, View
from volparts.cues.backbone import quantised
from volparts.cues.maps import CHANNELS, PART_STEP
from volparts.cues.objects import with_objects
from volparts.cues.perspective import Perspective
from volparts.data.cache import Sample, cache_folder, read_sample, write_sample
from volparts.experiments.training.run import Run
from volparts.geometry import Cameras
from volparts.model import front_end_for


def pack_cues(cues: Cues[np.ndarray], dtype: type[np.signedinteger]) -> Sample:
    """The parts' maps, which are the large ones and lie within -1..1, are stored as integers of this type."""
    arrays = {"superpixels": cues.superpixels.astype(np.int32)}
    for name, values in cues.maps().items():
        if CHANNELS[name].step == PART_STEP:
            arrays[name] = (values.clip(-1, 1) * np.iinfo(dtype).max).round().astype(dtype)
        else:
            arrays[name] = values.astype(np.float16)
    if cues.perspective:
        arrays["perspective"] = np.hstack(cues.perspective)
    return {f"cues.{name}": torch.from_numpy(values) for name, values in arrays.items()}


def unpack_cues(sample: Sample) -> Cues[np.ndarray]:
    stored = {name.removeprefix("cues."): values.numpy() for name, values in sample.items() if "cues." in name}
    maps = {}
    for name in stored.keys() & CHANNELS.keys():
        unit = np.iinfo(stored[name].dtype).max if CHANNELS[name].step == PART_STEP else 1
        maps[name] = stored[name].astype(np.float32) / unit
    perspective = None
    if "perspective" in stored:
        up, others = np.split(stored["perspective"], [3])
        perspective = Perspective(up, *others.tolist())
    cues = Cues(**maps, superpixels=stored["superpixels"], perspective=perspective, tokens=sample.get("tokens"))
    return with_objects(cues)


@dataclass
class CachedCues:
    front_end: FrontEnd
    folder: Path

    def __post_init__(self) -> None:
        self.knows_objects = self.front_end.knows_objects

    def __call__(
        self, views: Sequence[View], cameras: Cameras | None = None, photos: int = 0, whole: bool = False
    ) -> CueBatch:
        return CueBatch.of(
            [self._cues(view, whole) for view in views], cameras.K.device if cameras else torch.device("cpu")
        )

    def _cues(self, view: View, whole: bool) -> Cues:
        digest = hashlib.sha256(
            view.image.tobytes()
            + view.camera.K.tobytes()
            + str((view.camera.size, whole, view.camera.guessed)).encode()
        )
        if not (path := self.folder / f"{digest.hexdigest()[:24]}.safetensors").exists():
            cues = self.front_end([view], whole=whole)[0]
            tokens = {} if cues.tokens is None else {"tokens": quantised(cues.tokens)}
            write_sample(path, pack_cues(cues, np.int16) | tokens)
        return unpack_cues(read_sample(path))


class Front(NamedTuple):
    direct: FrontEnd
    cached: CachedCues
    key: str

    @classmethod
    def of(cls, run: Run, network: CueNetwork | None) -> "Front":
        # Many processes prepare a scene at a time, and each would need a context of its own on a GPU.
        direct = front_end_for(network, run.config.backbone, torch.device("cpu"))
        folder = cache_folder(run.cache, "cues", weights=weights_digest(network.decoder if network else None))
        return cls(direct, CachedCues(direct, folder), folder.name)


def weights_digest(module: nn.Module | None) -> str | None:
    if module is None:
        return None
    weights = {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
