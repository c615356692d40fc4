"""The pictures that the CRF learns from, rendered or annotated, with their cues and their true faces.

They are kept apart from the graphs, so that changing T does not render them again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

from volparts.cues import Cues, FrontEnd, View
from volparts.cues.framing import Window
from volparts.cues.prompts import Prompt, window_round
from volparts.data import manifests
from volparts.data.cache import Sample
from volparts.data.synthetic import PartPixels, render_scene
from volparts.experiments.evaluation import annotated_photo
from volparts.experiments.training.cues.cached import pack_cues, unpack_cues
from volparts.geometry import Camera
from volparts.vocabulary import Vocabulary


class Seen(NamedTuple):
    view: View
    cues: Cues
    parts: list[PartPixels]
    complete: bool

    def pack(self, vocabulary: Vocabulary) -> Sample:
        shape = (-1, *self.cues.boundary.shape)
        parts = self.parts
        return pack_cues(self.cues, np.int8) | {
            "image": torch.from_numpy(self.view.image),
            "K": torch.from_numpy(self.view.camera.K),
            "flags": torch.tensor([not self.view.camera.guessed, self.complete]),
            "volumes": torch.tensor([[list(vocabulary).index(part.volume.name), part.named] for part in parts]),
            "surfaces": torch.from_numpy(np.array([part.surfaces for part in parts], np.int8).reshape(shape)),
            "visible": torch.from_numpy(np.array([part.visible for part in parts], bool).reshape(shape)),
        }

    @classmethod
    def unpack(cls, record: Sample, vocabulary: Vocabulary) -> "Seen":
        known, complete = record["flags"].tolist()
        height, width, _ = record["image"].shape
        volumes = [*vocabulary.values()]
        camera = Camera(record["K"].numpy(), (width, height), (), "given" if known else "default")
        parts = [
            PartPixels(volumes[volume], surfaces.numpy(), visible.numpy(), named=bool(named))
            for (volume, named), surfaces, visible in zip(
                record["volumes"], record["surfaces"], record["visible"], strict=True
            )
        ]
        return cls(View(record["image"].numpy(), camera), unpack_cues(record), parts, complete)


@dataclass
class RenderedScenes:
    vocabulary: Vocabulary
    stream: str
    front_end: FrontEnd

    def __call__(self, index: int) -> Sample:
        exact, camera_known = np.random.default_rng([index, 0]).random(2) < (0.15, 0.5)
        scene = render_scene(self.vocabulary, self.stream, index, exact=exact, varied=True)
        view = View(scene.image, scene.camera if camera_known else Camera.default(scene.camera.size))
        cues = self.front_end([view], whole=True)[0]
        return Seen(view.estimated(cues.perspective), cues, list(scene.parts), True).pack(self.vocabulary)


@dataclass
class AnnotatedScenes:
    vocabulary: Vocabulary
    records: Sequence[manifests.Record]
    front_end: FrontEnd
    side: int

    def __call__(self, index: int) -> Sample:
        truth = annotated_photo(self.records[index], self.vocabulary)
        image = truth.photo.image
        complete = truth.complete and truth.has_faces
        window = Window.whole(truth.photo.camera, self.side)
        if not complete:  # the rest of the photo teaches nothing, so it might as well be a closer crop
            labelled = Image.new("L", image.size)
            for part in truth.parts:
                ImageDraw.Draw(labelled).rectangle(part.box.flatten().tolist(), 255)
            window = window_round([Prompt(labelled, "mask")], self.side)
        view = window.view(image, truth.photo.camera)
        return Seen(view, self.front_end([view])[0], truth.pixels(view.camera), complete).pack(self.vocabulary)
