"""From pixels, on fresh rendered scenes of 5 to 15 objects: precision, recall, 3-D overlap and calibration."""

import argparse
from collections import defaultdict

import numpy as np

import volparts
from volparts.evaluation import volume_iou
from volparts.evaluation.matching import SAME_BOX, box_iou, projected_box
from volparts.progress import progress
from volparts.synthetic import render_scene
from volparts.training.truth import is_clear

SIZE = (640, 480)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=60)
    parser.add_argument("--checkpoint")
    parser.add_argument("--largest-side", type=int, default=512)
    parser.add_argument("--exact", action="store_true", help="ideal volumes, wholly in the picture")
    options = parser.parse_args()
    model = volparts.load(options.checkpoint, largest_side=options.largest_side)
    vocabulary = model.checkpoint.shapes.labels.vocabulary

    verdicts, found_clear, overlaps = [], [], defaultdict(list)
    for index in progress(range(options.scenes), "Scenes"):
        scene = render_scene(
            vocabulary, "test", index, seed=2, layout="crowd", size=SIZE, exact=options.exact, count=5 + index % 11
        )
        missed = {i: projected_box(true.volume, true.solid, scene.camera) for i, true in enumerate(scene.parts)}
        for part in model(scene.image, camera=scene.camera).parts:
            volume = vocabulary[part.volume]
            box = projected_box(volume, part.solid, scene.camera)
            iou, match = max(
                [(box_iou(box, missed[i]), i) for i in missed if scene.parts[i].volume is volume], default=(0, 0)
            )
            verdicts.append((part.probability, iou >= SAME_BOX))
            if iou >= SAME_BOX:
                overlaps[part.volume].append(volume_iou(volume, part.solid, volume, scene.parts[match].solid))
                del missed[match]
        found_clear += [i not in missed for i, true in enumerate(scene.parts) if is_clear(true)]

    probability, right = np.array(verdicts).T
    print(f"precision {right.mean():.3f} of {len(right)} parts")
    print(f"recall {np.mean(found_clear):.3f} of {len(found_clear)} parts that are at least half visible")
    print("median 3-D IoU of those found:", ", ".join(f"{name} {np.median(overlaps[name]):.2f}" for name in vocabulary))
    for low, high in [(0, 0.6), (0.6, 0.8), (0.8, 0.95), (0.95, 1)]:
        band = (low < probability) & (probability <= high)
        print(f"{band.sum()} parts of mean probability {probability[band].mean():.2f}: {right[band].mean():.2f} right")


if __name__ == "__main__":
    main()
