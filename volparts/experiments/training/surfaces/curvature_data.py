"""What the curvature network learns from: rendered still lifes with their true normals and curvatures."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from volparts.cues.backbone import Backbone, quantised
from volparts.data.cache import Sample
from volparts.data.synthetic.still_life import render_still_life
from volparts.experiments.training.cues.curvatures import true_curvatures
from volparts.geometry import look_at
from volparts.surfaces.network import STRIDE
from volparts.vocabulary import Vocabulary

SIZE = (224, 224)


@dataclass
class StillLifes:
    vocabulary: Vocabulary
    stream: str
    backbone_folder: Path
    device: torch.device

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.backbone_folder).to(self.device)

    def __call__(self, index: int) -> Sample:
        picture, camera = render_still_life(self.vocabulary, self.stream, index, SIZE)
        image = torch.from_numpy(picture.image).permute(2, 0, 1)
        normals = (torch.from_numpy(picture.normals)[..., None] * look_at(camera.pixel_rays())).sum(-2)
        return {
            "image": image,
            "tokens": quantised(self.backbone(image[None].to(self.device) / 255)[0]),
            "normals": torch.nn.functional.avg_pool2d(normals.permute(2, 0, 1), STRIDE).half(),
            "curvatures": torch.from_numpy(true_curvatures(picture.depth, picture.normals, camera)).half(),
        }
