"""Shape and pose of the part in one place: looked up in its label's ASV space, then refined."""

from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from volparts.aspects import Labels
from volparts.asv import Spaces, signatures
from volparts.cues import Cues
from volparts.faces import Hypotheses
from volparts.geometry import Camera, Solids
from volparts.recover.choice import Choice
from volparts.recover.pairing import make_target
from volparts.recover.refine import refine
from volparts.recover.verdict import Contender
from volparts.scene import Face, Part
from volparts.settings import Settings
from volparts.vocabulary import symmetry_of

STARTS = 6
CONTENDER = 0.01  # a less probable volume is not worth fitting


@dataclass
class Recovery:
    faces: Hypotheses
    cues: Cues
    camera: Camera  # of the working picture, to which the faces and cues belong
    photo_camera: Camera
    labels: Labels
    spaces: Spaces
    settings: Settings

    def __call__(self, choices: list[Choice]) -> list[Contender]:
        return [self.fit(choice) for choice in choices if choice is choices[0] or choice.probability >= CONTENDER]

    def fit(self, choice: Choice) -> Contender:
        volume, faces = self.labels.vocabulary[choice.label.volume], self.faces.select(choice.faces)
        space = self.spaces[len(choice.faces) - 1][self.labels.index(choice.label)]
        query = signatures(faces.views(self.cues, self.camera).select(None), self.settings.T)
        solids, surfaces = space.look_up(query, STARTS, bool(self.cues.normals.any()))
        target, costs = make_target(faces, self.cues), torch.zeros(len(surfaces))
        if steps := self.settings.refinement_steps:
            solids, costs = refine(volume, solids, surfaces, target, self.camera, steps)
        best = int(costs.argmin())
        part = self._part(choice, solids.select(best), surfaces[best])
        area, covered = float(faces.masks.sum()), float(target.covered.float().mean())
        return Contender(choice, part, float(costs[best]), area, covered, self.camera.source != "default")

    def _part(self, choice: Choice, solid: Solids, surfaces: Int[Tensor, " faces"]) -> Part:
        volume = self.labels.vocabulary[choice.label.volume]
        solid, renamed = symmetry_of(volume).canonical(solid)
        depth = float(solid.translation[2])  # one photo gives no distance, so each part is put at depth 1
        ranges = {"taper": volume.taper, "bend": volume.bend}
        rays = self.camera.rays(torch.view_as_real(self.faces.contours[choice.faces])).numpy()
        return Part(
            volume.name,
            choice.probability,
            solid.size.double().numpy() / depth,
            {name: float(getattr(solid, name)) for name, (_, highest) in ranges.items() if highest > 0},
            solid.rotation.double().numpy(),
            solid.translation.double().numpy() / depth,
            self.labels.aspect_name(choice.label),
            [
                Face(volume.surfaces[renamed[surface]], self.photo_camera.project_through_lens(outline))
                for surface, outline in zip(surfaces, rays, strict=True)
            ],
        )
