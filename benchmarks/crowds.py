"""From pixels, on fresh rendered scenes of 5 to 12 objects: precision, recall, 3-D overlap and calibration."""

import argparse
from collections import defaultdict

import numpy as np
import torch

import volparts
from volparts.evaluation import volume_iou
from volparts.geometry import Camera, Solids
from volparts.progress import progress
from volparts.synthetic import render_scene
from volparts.training.truth import is_clear
from volparts.vocabulary import Volume

SIZE = (640, 480)
SAME_PLACE = 0.5  # IoU of the projected boxes


def box_of(volume: Volume, solid: Solids, camera: Camera) -> torch.Tensor:
    pixels = camera.project(solid.place(volume.mesh.vertices)).clamp(torch.zeros(2), torch.tensor(SIZE))
    return torch.stack([pixels.amin(0), pixels.amax(0)])


def box_iou(a: torch.Tensor, b: torch.Tensor) -> float:
    shared = (torch.minimum(a[1], b[1]) - torch.maximum(a[0], b[0])).clamp_min(0).prod()
    return float(shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=60)
    parser.add_argument("--checkpoint")
    parser.add_argument("--largest-side", type=int, default=512)
    options = parser.parse_args()
    model = volparts.load(options.checkpoint, largest_side=options.largest_side)
    vocabulary = model.checkpoint.shapes.labels.vocabulary

    verdicts, found_clear, overlaps = [], [], defaultdict(list)
    for index in progress(range(options.scenes), "Scenes"):
        scene = render_scene(vocabulary, "test", index, seed=2, layout="crowd", size=SIZE)
        missed = {i: box_of(true.volume, true.solid, scene.camera) for i, true in enumerate(scene.parts)}
        for part in model(scene.image, camera=scene.camera).parts:
            volume = vocabulary[part.volume]
            box = box_of(volume, part.solid, scene.camera)
            iou, match = max(
                [(box_iou(box, missed[i]), i) for i in missed if scene.parts[i].volume is volume], default=(0, 0)
            )
            verdicts.append((part.probability, iou >= SAME_PLACE))
            if iou >= SAME_PLACE:
                overlaps[part.volume].append(volume_iou(volume, part.solid, volume, scene.parts[match].solid))
                del missed[match]
        found_clear += [i not in missed for i, true in enumerate(scene.parts) if is_clear(true)]

    probability, right = np.array(verdicts).T
    print(
        f"precision {right.mean():.3f} of {len(right)}; recall {np.mean(found_clear):.3f} of {len(found_clear)} at least half visible"
    )
    print("median 3-D IoU of those found:", ", ".join(f"{name} {np.median(overlaps[name]):.2f}" for name in vocabulary))
    for low, high in [(0, 0.6), (0.6, 0.8), (0.8, 0.95), (0.95, 1)]:
        band = (low < probability) & (probability <= high)
        print(f"{band.sum()} parts of mean probability {probability[band].mean():.2f}: {right[band].mean():.2f} right")


if __name__ == "__main__":
    main()
