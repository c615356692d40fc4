"""What the surface labeller learns from: superpixels with their features, and labels fitted to depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int
from PIL import Image, ImageOps
from torch import Tensor

from volparts.cues import FrontEnd
from volparts.errors import VolpartsError
from volparts.geometry import Camera
from volparts.io import manifests
from volparts.io.depth import read_depth
from volparts.io.photos import open_record
from volparts.io.selections import read_mask
from volparts.surfaces import Patches, patches_and_features, true_labels
from volparts.synthetic import render_scene
from volparts.training.cache import Record
from volparts.vocabulary import Vocabulary

# Small, so that even a ball which fills the picture is curved by the rule.
SIZES = ((240, 176), (208, 208), (176, 240))


class Graph(NamedTuple):
    features: Float[Tensor, "n width"]
    edges: Int[Tensor, "e 2"]
    labels: Int[Tensor, " n"]

    @classmethod
    def cat(cls, records: Sequence[Record]) -> "Graph":
        features, edges, labels = ([record[name] for record in records] for name in cls._fields)
        offsets = np.cumsum([0, *map(len, labels)])
        return cls(
            torch.cat(features),
            torch.cat([own + at for own, at in zip(edges, offsets, strict=False)]),
            torch.cat(labels),
        )


@dataclass
class RenderedSurfaces:
    vocabulary: Vocabulary
    stream: str
    front_end: FrontEnd
    settings: dict[str, Any]

    def __call__(self, index: int) -> Record:
        # Most are ideal volumes, because by the rule a worn edge makes a ridge of every patch beside it.
        scene = render_scene(
            self.vocabulary, self.stream, index, 2, exact=index % 4 > 0, size=SIZES[index % len(SIZES)]
        )
        patches, features = patches_and_features(
            Image.fromarray(scene.image), scene.camera, self.front_end, self.settings
        )
        # A patch is labelled by its main face, or a pixel beyond a crease would make a ridge of it too.
        faces = np.zeros(scene.depth.shape, int)
        for part in scene.parts:
            faces[part.visible] = faces.max() + 1 + part.surfaces[part.visible]
        main = patches.means(faces == np.arange(faces.max() + 1)[:, None, None]).argmax(1)
        trimmed = Patches(np.where(faces == main[patches.picture], patches.picture, patches.count), patches.count + 1)
        labels = true_labels(trimmed, scene.depth, scene.camera, self.settings["poor_fit"])[:-1]
        return Graph(features, torch.from_numpy(patches.edges()), torch.from_numpy(labels))._asdict()


@dataclass
class MeasuredSurfaces:
    """Each photo, and then each again mirrored."""

    records: Sequence[manifests.Record]
    front_end: FrontEnd
    settings: dict[str, Any]

    def __call__(self, index: int) -> Record:
        record = self.records[index % len(self.records)]
        if record.depth is None or record.K is None:
            raise VolpartsError(f"{record.path}: its record needs both depth and K")
        image, camera, _ = open_record(record)
        depth = read_depth(record.depth, image.size, record.depth_scale)
        mask = np.asarray(read_mask(record.mask, image.size, cut=0)) > 0 if record.mask else depth > 0
        if index >= len(self.records):
            K = camera.K.copy()
            K[0, 1:] = -K[0, 1], image.width - 1 - K[0, 2]
            image, camera, depth, mask = ImageOps.mirror(image), Camera(K, image.size), depth[:, ::-1], mask[:, ::-1]
        patches, features = patches_and_features(image, camera, self.front_end, self.settings)
        height, width = patches.picture.shape
        depth = cv2.resize(depth * mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        labels = true_labels(patches, depth, camera.resized((width, height)), self.settings["poor_fit"])
        return Graph(features, torch.from_numpy(patches.edges()), torch.from_numpy(labels))._asdict()
