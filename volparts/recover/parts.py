"""Shape and pose of a chosen part: looked up in its label's ASV space, then refined."""

import torch

from volparts.aspects import Labels
from volparts.asv import Spaces, signatures
from volparts.cues import Cues
from volparts.faces import Hypotheses
from volparts.geometry import Camera
from volparts.recover.choice import Choice
from volparts.recover.refine import refine
from volparts.scene import Face, Part
from volparts.settings import Settings
from volparts.vocabulary import symmetry_of

STARTS = 4


def recover_part(
    choice: Choice,
    faces: Hypotheses,
    cues: Cues,
    camera: Camera,
    photo_camera: Camera,
    labels: Labels,
    spaces: Spaces,
    settings: Settings,
) -> Part:
    """`camera` is that of the working picture, to which the faces and cues belong."""
    volume, faces = labels.vocabulary[choice.label.volume], faces.select(choice.faces)
    space = spaces[len(choice.faces) - 1][labels.index(choice.label)]
    query = signatures(faces.views(cues, camera).select(None), settings.T)
    solids, surfaces = space.look_up(query, STARTS, bool(cues.normals.any()))
    best = 0
    if settings.refinement_steps:
        solids, costs = refine(volume, solids, surfaces, faces, cues, camera, settings.refinement_steps)
        best = int(costs.argmin())
    solid, renamed = symmetry_of(volume).canonical(solids.select(best))

    depth = float(solid.translation[2])  # one photo gives no distance, so each part is put at depth 1
    ranges = {"taper": volume.taper, "bend": volume.bend}
    rays = camera.rays(torch.view_as_real(faces.contours)).numpy()
    return Part(
        volume.name,
        choice.probability,
        solid.size.double().numpy() / depth,
        {name: float(getattr(solid, name)) for name, (_, highest) in ranges.items() if highest > 0},
        solid.rotation.double().numpy(),
        solid.translation.double().numpy() / depth,
        labels.aspect_name(choice.label),
        [
            Face(volume.surfaces[renamed[surface]], photo_camera.project_through_lens(outline))
            for surface, outline in zip(surfaces[best], rays, strict=True)
        ],
        choice.runners_up,
    )
