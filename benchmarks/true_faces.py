"""Given the true faces of fresh rendered objects, does the right volume come back, and how well does it fit?"""

import argparse
import math
from collections import defaultdict

import numpy as np
import torch
from PIL import Image

import volparts
from volparts.common.progress import progress
from volparts.data.synthetic import TruePart, render_scene
from volparts.experiments.evaluation import Annotated, score_photos, true_faces, volume_iou
from volparts.io.photos import Photo


def is_degenerate(part: TruePart, faces: int) -> bool:
    """A volume with several surfaces shows only one, or a bent one is seen within 20 degrees of its bend's plane."""
    towards = torch.nn.functional.normalize(part.solid.translation @ part.solid.rotation, dim=0)
    hidden_bend = part.solid.bend > 0 and towards[1].abs() < math.sin(math.radians(20))
    return faces < min(len(part.volume.surfaces), 2) or bool(hidden_bend)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=500)
    parser.add_argument("--checkpoint")
    parser.add_argument("--cues")
    parser.add_argument("--refinement-steps", type=int, default=12)
    options = parser.parse_args()
    model = volparts.load(options.checkpoint, cues=options.cues, refinement_steps=options.refinement_steps)
    aspects = model.checkpoint.aspects

    rows = defaultdict(list)
    for index in progress(range(options.scenes), "Scenes"):
        scene = render_scene(aspects.labels.vocabulary, "test", index, layout="single", exact=True)
        (true,) = scene.parts
        masks = true_faces(scene.parts).masks
        photo = Photo(Image.fromarray(scene.image), scene.camera, None)
        truth = Annotated(photo, [], False, aspects.labels.vocabulary, scene.camera, scene.parts)
        found = next(score_photos(model, [truth], oracle=True)).scene
        right = [part.volume for part in found.parts] == [true.volume.name]
        overlap = volume_iou(true.volume, found.parts[0].solid, true.volume, true.solid) if right else 0.0
        for name in ["~degenerate views"] if is_degenerate(true, len(masks)) else [true.volume.name, "~all volumes"]:
            rows[name].append((right, overlap))

    print("| Volume | Scenes | Right volume | Median 3-D IoU |\n|---|---|---|---|")
    for name, results in sorted(rows.items()):
        right, overlap = np.array(results).T
        print(f"| {name.lstrip('~')} | {len(results)} | {right.mean():.3f} | {np.median(overlap):.2f} |")


if __name__ == "__main__":
    main()
