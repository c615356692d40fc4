"""The paper's central claim, from pixels: the faces that the CRF keeps beat the face detector's own best."""

import argparse
from collections import defaultdict

import numpy as np
import torch
from matplotlib.figure import Figure

import volparts
from volparts.crf import build_graph
from volparts.cues import View
from volparts.evaluation import precision_at_recall, true_faces
from volparts.evaluation.true_faces import mask_iou
from volparts.pipeline import interpret
from volparts.progress import progress
from volparts.synthetic import render_scene

SAME_FACE = 0.7  # IoU


def judged(scores: torch.Tensor, ious: torch.Tensor) -> list[tuple[float, bool]]:
    """Each scored hypothesis, and whether it is the first to match some true face."""
    claimed, verdicts = set(), []
    for index in scores.argsort(descending=True)[: int((scores > 0).sum())]:
        matches = set((ious[index] >= SAME_FACE).nonzero()[:, 0].tolist()) - claimed
        claimed |= matches
        verdicts.append((float(scores[index]), bool(matches)))
    return verdicts


def without_rivals(scores: torch.Tensor, conflicts: torch.Tensor) -> torch.Tensor:
    """Non-maximum suppression, so that duplicates do not count against the detector."""
    kept = torch.zeros(len(scores), dtype=torch.bool)
    for index in scores.argsort(descending=True):
        kept[index] = not conflicts[index, kept].any()
    return scores * kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=400)
    parser.add_argument("--checkpoint")
    parser.add_argument("--cues")
    parser.add_argument("--plot", help="a picture of the precision-recall curves to write")
    options = parser.parse_args()
    model = volparts.load(options.checkpoint, cues=options.cues, refinement_steps=0)

    verdicts, total = defaultdict(list), 0
    for index in progress(range(options.scenes), "Scenes"):
        scene = render_scene(model.checkpoint.shapes.labels.vocabulary, "test", index, seed=1)
        view, masks = View(scene.image, scene.camera), true_faces(scene.parts).masks
        stages = interpret(view, model.front_end([view])[0], scene.camera, model.checkpoint)
        total += len(masks)
        if (faces := stages.faces) is None:
            continue
        ious = mask_iou(faces.masks, masks) if len(masks) else torch.zeros(len(faces.scores), 0)
        conflicts, kept = build_graph(faces, stages.cues).conflicts, torch.zeros(len(faces.scores))
        kept[[face for choice in stages.choices for face in choice.faces]] = 1
        duplicates = (mask_iou(faces.masks, faces.masks) >= SAME_FACE).float()
        scores = {
            "kept": kept,
            "CRF marginals": (without_rivals(stages.face_probabilities, conflicts) > 0)
            * (duplicates @ stages.face_probabilities),
            "detector": faces.scores,
            "detector with suppression": without_rivals(faces.scores, conflicts),
        }
        for name, values in scores.items():
            verdicts[name] += judged(values, ious)

    right = np.array(verdicts.pop("kept"))[:, 1]
    recalls = np.append(np.linspace(0.01, 1, 100), right.sum() / total)
    curves = {name: precision_at_recall(*np.array(rows).T, total, recalls) for name, rows in verdicts.items()}
    best = np.fmax(curves["detector"], curves["detector with suppression"])
    print(f"{total} true faces; hypotheses cover {np.array(verdicts['detector'])[:, 1].sum() / total:.3f} of them")
    print("| Recall | CRF precision | Detector's best precision |\n|---|---|---|")
    for row in (19, 39, 49, 59):
        print(f"| {recalls[row]:.2f} | {curves['CRF marginals'][row]:.3f} | {best[row]:.3f} |")
    print(f"| {recalls[-1]:.3f}, the faces kept by default | {right.mean():.3f} | {best[-1]:.3f} |")
    if options.plot:
        axes = Figure(figsize=(5, 3.6), layout="constrained").subplots()
        for name, curve in curves.items():
            axes.plot(recalls[:-1], curve[:-1], label=name)
        axes.plot(recalls[-1], right.mean(), "ko", label="faces kept by default")
        axes.set(xlabel="face recall", ylabel="face precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.legend()
        axes.figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
