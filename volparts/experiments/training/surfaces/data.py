"""What the surface labeller learns from: superpixels with their features, and labels fitted to depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from PIL import Image
from torch import Tensor

from volparts.cues import FrontEnd
from volparts.data import manifests
from volparts.data.cache import Sample
from volparts.data.synthetic import render_scene, render_still_life
from volparts.experiments.training.surfaces.measured import Measured
from volparts.surfaces import Describer, Patches, true_labels
from volparts.vocabulary import Vocabulary

# Small, so that even a ball which fills the picture is curved by the rule.
SIZES = ((240, 176), (208, 208), (176, 240))
FREE_FORMS = 5  # every so many scenes hold these, for their hollows; more of them cost the volumes some accuracy


class Graph(NamedTuple):
    features: Float[Tensor, "n width"]
    edges: Int[Tensor, "e 2"]
    labels: Int[Tensor, " n"]

    @classmethod
    def of(cls, patches: Patches, features: Float[Tensor, "n width"], labels: Int[np.ndarray, " n"]) -> "Graph":
        return cls(features, torch.from_numpy(patches.edges()), torch.from_numpy(labels))

    @classmethod
    def cat(cls, records: Sequence[Sample]) -> "Graph":
        features, edges, labels = ([record[name] for record in records] for name in cls._fields)
        offsets = np.cumsum([0, *map(len, labels)])
        return cls(
            torch.cat(features),
            torch.cat([pairs + at for pairs, at in zip(edges, offsets, strict=False)]),
            torch.cat(labels),
        )


@dataclass
class RenderedSurfaces:
    vocabulary: Vocabulary
    stream: str
    front_end: FrontEnd
    describer: Describer

    def __call__(self, index: int) -> Sample:
        size = SIZES[index % len(SIZES)]
        return (self._volumes if index % FREE_FORMS else self._free_forms)(index, size)._asdict()

    def _free_forms(self, index: int, size: tuple[int, int]) -> Graph:
        picture, camera = render_still_life({}, self.stream, index, size)
        patches, features = self.describer.of_photo(Image.fromarray(picture.image), camera, self.front_end)
        return Graph.of(
            patches, features, true_labels(patches, picture.depth, camera, self.describer.settings["poor_fit"])
        )

    def _volumes(self, index: int, size: tuple[int, int]) -> Graph:
        # Most are ideal, because by the rule a worn edge makes a ridge of every patch beside it.
        scene = render_scene(self.vocabulary, self.stream, index, 2, exact=index % 4 > 0, size=size)
        patches, features = self.describer.of_photo(Image.fromarray(scene.image), scene.camera, self.front_end)
        # A patch is labelled by its main face, or a pixel beyond a crease would make a ridge of it too.
        faces = np.zeros(scene.depth.shape, int)
        for part in scene.parts:
            faces[part.visible] = faces.max() + 1 + part.surfaces[part.visible]
        main = patches.means(faces == np.arange(faces.max() + 1)[:, None, None]).argmax(1)
        trimmed = Patches(np.where(faces == main[patches.picture], patches.picture, patches.count), patches.count + 1)
        labels = true_labels(trimmed, scene.depth, scene.camera, self.describer.settings["poor_fit"])[:-1]
        return Graph.of(patches, features, labels)


@dataclass
class MeasuredSurfaces:
    """Each photo, then each again mirrored, and so on with other grids of patches."""

    records: Sequence[manifests.Record]
    front_end: FrontEnd
    describer: Describer

    def __call__(self, index: int) -> Sample:
        turn, number = divmod(index, len(self.records))
        measured = Measured.read(self.records[number])
        image, camera, depth = measured.mirrored() if turn % 2 else measured
        patches, features = self.describer.of_photo(image, camera, self.front_end, grid=turn // 2)
        labels = true_labels(patches, depth, camera, self.describer.settings["poor_fit"])
        return Graph.of(patches, features, labels)._asdict()
