"""Sizes in metres from depth: the photos that are both in a manifest with posed parts and in one with depth."""

import argparse
from pathlib import Path

import numpy as np

import volparts
from volparts.common.progress import progress
from volparts.data.manifests import read_manifest
from volparts.experiments.evaluation import annotated_photo
from volparts.experiments.evaluation.matching import SAME_BOX, match, projected_box


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posed", type=Path)
    parser.add_argument("depth", type=Path)
    options = parser.parse_args()
    model = volparts.load()
    depths = {record.path.name: record for record in read_manifest(options.depth)}
    records = [record for record in read_manifest(options.posed, labels=True) if record.path.name in depths]
    errors = []
    total = 0
    for record in progress(records, "Photos"):
        truth = annotated_photo(record, model.checkpoint.aspects.labels.vocabulary)
        measured = depths[record.path.name]
        scene = model(truth.photo.image, truth.photo.camera, depth=measured.depth, depth_scale=measured.depth_scale)
        boxes = [projected_box(scene.volumes[part.volume], part.solid, scene.camera) for part in scene.parts]
        pairs = match([part.volume for part in scene.parts], boxes, [own[:2] for own in truth.parts], SAME_BOX)
        errors += [np.sort(scene.parts[b].size) / np.sort(record.parts[a].size) - 1 for a, b in pairs.items()]
        total += len(truth.parts)
    errors = np.abs(errors)
    print(f"{len(errors)} of {total} parts found in {len(records)} photos; median size error {np.median(errors):.1%}")
    print(f"over all three sides, and {np.median(errors.max(1)):.1%} for each part's worst side")


if __name__ == "__main__":
    main()
