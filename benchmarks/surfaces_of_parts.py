"""Do box faces come out flat, can sides ridge and balls peak? Takes manifests with posed or boxed parts."""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

import volparts
from volparts.common.progress import progress
from volparts.data.manifests import read_manifest
from volparts.experiments.evaluation import annotated_photo
from volparts.surfaces import NAMES

EXPECTED = {"cuboid": "flat", "cylinder": "ridge", "ellipsoid": "peak"}


def regions(truth):
    """A posed part's visible sides; for a ball that has only a box, the ellipse within it."""
    for part in truth.pixels(truth.photo.camera):
        yield part.volume.name, part.visible & ((part.surfaces == 0) | (part.volume.name == "cuboid"))
    for part in truth.parts:
        if part.volumes == ["ellipsoid"] and part.solid is None:
            ellipse = part.box.mean(0).tolist(), (part.box[1] - part.box[0]).tolist(), 0
            yield "ellipsoid", cv2.ellipse(np.zeros(truth.photo.image.size[::-1], np.uint8), ellipse, 1, -1) > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", nargs="+", type=Path)
    parser.add_argument("--checkpoint")
    options = parser.parse_args()
    model = volparts.load(options.checkpoint)
    shares = defaultdict(list)
    for record in progress([own for path in options.manifests for own in read_manifest(path, labels=True)], "Photos"):
        truth = annotated_photo(record, model.checkpoint.aspects.labels.vocabulary)
        if wanted := [(volume, mask) for volume, mask in regions(truth) if volume in EXPECTED and mask.any()]:
            labels = model.surfaces(truth.photo.image, truth.photo.camera)
            for volume, mask in wanted:
                shares[volume].append(np.bincount(labels[mask], minlength=len(NAMES)) / mask.sum())
    for volume, own in shares.items():
        means = ", ".join(f"{name} {share:.2f}" for name, share in zip(NAMES, np.mean(own, 0), strict=True))
        print(f"{len(own)} of {volume}, expected {EXPECTED[volume]}; mean share of the area: {means}")


if __name__ == "__main__":
    main()
