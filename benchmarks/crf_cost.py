"""The CRF's time and memory against the hypotheses on one object, and against the number of separate objects."""

import cv2
import numpy as np
import torch
from timing import seconds
from torch.profiler import ProfilerActivity, profile

import volparts
from volparts.crf import Labelings
from volparts.cues import CueBatch, Cues, View
from volparts.data.synthetic import render_scene
from volparts.experiments.evaluation import true_faces
from volparts.faces import Cycles, abstract
from volparts.geometry import Cameras
from volparts.naming import build_graphs, read_features

USUAL = 12  # hypotheses; about the mean on photos of single objects


def rivals(masks, count):
    """The true faces, and then copies with a bite taken out, as a search would propose."""
    rng = np.random.default_rng(0)
    found = []
    for index in range(count):
        mask = masks[index % len(masks)].numpy().astype(np.uint8)
        y, x = rng.choice(np.argwhere(mask)).tolist()
        found.append(cv2.circle(mask, (x, y), int(rng.integers(4, 12)) * (index >= len(masks)), 0, -1) > 0)
    return torch.from_numpy(np.stack(found))


def measure(checkpoint, masks, cues, camera):
    faces = abstract([Cycles.of_masks(masks.numpy())], checkpoint.aspects.detector)
    cpu = torch.device("cpu")
    cues = CueBatch.of([cues], cpu)
    cameras = Cameras.of([camera], cpu)

    @torch.no_grad()
    def infer():
        (graph,) = build_graphs(faces, cues, checkpoint.settings)
        features = read_features(faces, [graph], cues, cameras, checkpoint.aspects, checkpoint.settings)[1]
        labelings = Labelings(graph.circuit, checkpoint.potentials(features))
        return graph.circuit, labelings.marginals(), labelings.best()

    time = seconds(infer, 3)
    circuit, *_ = infer()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        infer()
    events = sorted(trace.events(), key=lambda event: event.time_range.start)
    peak = np.cumsum([event.self_cpu_memory_usage for event in events]).max()
    row = (
        len(masks),
        len(circuit.kept),
        int((~circuit.kept).sum()),
        len(circuit.terms),
        f"{time * 1e3:.0f}",
        f"{peak / 1e6:.0f}",
    )
    return " | ".join(map(str, row))


def main():
    model = volparts.load(device="cpu")
    cuboid = {"cuboid": model.checkpoint.aspects.labels.vocabulary["cuboid"]}
    scenes = (
        render_scene(cuboid, "test", index, layout="single", exact=True, size=(128, 128), fill=0.85)
        for index in range(99)
    )
    scene = next(own for own in scenes if (true_faces(own.parts).masks.sum((1, 2)) > 700).sum() == 3)
    masks = true_faces(scene.parts).masks
    (cues,) = model.front_end([View(scene.image, scene.camera)])
    print("| Objects | Hypotheses | Groups | Dropped | Terms | ms | MB of tensors |\n" + "|---" * 7 + "|")
    for count in (USUAL, 2 * USUAL, 5 * USUAL, 10 * USUAL):
        print(f"| 1 | {measure(model.checkpoint, rivals(masks, count), cues, scene.camera)} |", flush=True)
    # The picture stays the same, and more of its places are filled.
    row = Cues(**{name: np.concatenate([values] * 16, 1) for name, values in cues.maps().items()})
    camera = volparts.Camera.from_fov(30, (16 * 128, 128))
    own = rivals(masks, USUAL)
    for objects in (1, 2, 4, 8, 16):
        spread = torch.cat([torch.nn.functional.pad(own, (128 * i, 128 * (15 - i))) for i in range(objects)])
        print(f"| {objects} | {measure(model.checkpoint, spread, row, camera)} |", flush=True)


if __name__ == "__main__":
    main()
