"""Cues on disk, so that the runs of a sweep pass each picture through the cue network only once."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from volparts.cues import CueBatch, Cues, FrontEnd, View
from volparts.cues.backbone import quantised
from volparts.cues.perspective import Perspective
from volparts.data.cache import Sample, read_sample, write_sample
from volparts.geometry import Cameras


def pack_cues(cues: Cues, dtype: torch.dtype) -> Sample:
    maps = torch.cat([torch.stack(cues[:4]), cues.normals, cues.surface_normals]).clamp(-1, 1)
    sample = {"maps": (maps * torch.iinfo(dtype).max).round().to(dtype), "superpixels": cues.superpixels.int()}
    if cues.traits is not None and cues.perspective:
        sample |= {"traits": cues.traits.half(), "perspective": torch.from_numpy(cues.perspective.packed())}
    if cues.solids is not None:
        sample["solids"] = cues.solids.half()
    return sample


def unpack_cues(sample: Sample) -> Cues:
    maps = sample["maps"] / torch.iinfo(sample["maps"].dtype).max
    cues = Cues(
        maps[0], maps[1], maps[2], maps[3], maps[4:7], maps[7:], sample["superpixels"].long(), sample.get("tokens")
    )
    if "solids" in sample:
        cues = cues._replace(solids=sample["solids"].float())
    if "traits" not in sample:
        return cues
    return cues._replace(
        traits=sample["traits"].float(), perspective=Perspective.unpacked(sample["perspective"].tolist())
    )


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
            + str((view.camera.size, whole and view.camera.guessed)).encode()
        )
        if not (path := self.folder / f"{digest.hexdigest()[:24]}.safetensors").exists():
            cues = self.front_end([view], whole=whole)[0]
            write_sample(
                path, pack_cues(cues, torch.int16) | ({} if cues.tokens is None else {"tokens": quantised(cues.tokens)})
            )
        return unpack_cues(read_sample(path))
