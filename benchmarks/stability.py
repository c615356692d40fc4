"""Does a photo give the same parts when it is mirrored, halved, or saved again as JPEG?"""

import argparse
import io
from collections import Counter

import torch
from PIL import Image, ImageOps

import volparts
from volparts.common.progress import progress
from volparts.data.inputs import list_inputs
from volparts.experiments.evaluation.matching import box_iou, projected_box
from volparts.io.photos import open_photo

SAME_BOX = 0.7  # IoU


def resaved(image: Image.Image) -> Image.Image:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=70)
    return Image.open(content)


def boxes(scene: volparts.Scene, mirrored: bool = False) -> list[tuple[str, torch.Tensor]]:
    """In fractions of the picture's size."""
    found = []
    for part in scene.parts:
        box = projected_box(scene.volumes[part.volume], part.solid, scene.camera) / torch.tensor(scene.camera.size)
        if mirrored:
            box[:, 0] = 1 - box[:, 0].flip(0)
        found.append((part.volume, box))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="photos, folders or a manifest")
    model = volparts.load()
    count = Counter()
    changes = {"mirrored": ImageOps.mirror, "halved": lambda image: image.reduce(2), "JPEG at quality 70": resaved}
    for source in progress(list_inputs(parser.parse_args().inputs), "Photos"):
        image = open_photo(source.record.path).image
        camera = volparts.Camera.default(image.size)
        before = boxes(model(image, camera))
        for name, change in changes.items():
            changed = change(image)
            after = boxes(model(changed, camera.resized(changed.size)), name == "mirrored")
            for one, others in [(before, after), (after, before)]:
                count[name, "parts"] += len(one)
                count[name, "same"] += sum(any(v == w and box_iou(a, b) >= SAME_BOX for w, b in others) for v, a in one)
    for name in changes:
        print(f"{name}: {count[name, 'same'] / count[name, 'parts']:.3f} of the parts are in both answers")


if __name__ == "__main__":
    main()
