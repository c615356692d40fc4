"""Is an object of 80 pixels found in a rendered photo of 1920 by 1920?"""

import argparse

import volparts
from volparts.evaluation.matching import SAME_BOX, box_iou, projected_box
from volparts.progress import progress
from volparts.synthetic import render_scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=40)
    scenes, model = parser.parse_args().scenes, volparts.load()
    vocabulary, hits, found = model.checkpoint.shapes.labels.vocabulary, 0, 0
    for index in progress(range(scenes), "Scenes"):
        scene = render_scene(vocabulary, "test", index, seed=3, layout="single", size=(1920, 1920), fill=80 / 1920)
        parts = model(scene.image, camera=scene.camera).parts
        found += len(parts)
        for true in scene.parts:
            box = projected_box(true.volume, true.solid, scene.camera)
            named = [part.solid for part in parts if part.volume == true.volume.name]
            hits += any(box_iou(box, projected_box(true.volume, solid, scene.camera)) >= SAME_BOX for solid in named)
    print(f"{hits} of {scenes} objects found and named; {found - hits} other parts")


if __name__ == "__main__":
    main()
