"""A set's metrics as one figure, and its worst cases as pictures."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from volparts.draw.overlay import draw_caption, draw_lines, draw_overlay
from volparts.experiments.evaluation.labels import Annotated
from volparts.experiments.evaluation.scoring import Score
from volparts.experiments.evaluation.summary import NOTHING, RECALLS

WHITE = (255, 255, 255)


def draw_summary(summary: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(14, 8), layout="constrained")
    panels = figure.subplot_mosaic(
        [["faces", "volumes", "confusion"], ["calibration", "stages", "confusion"]], width_ratios=[1, 1, 1.4]
    )
    for kind, curves in summary["curves"].items():
        panels[kind].set(title=kind, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        for name, precisions in curves.items():
            panels[kind].plot(RECALLS[: len(precisions)], precisions, label=name)
        if any(curves.values()):
            panels[kind].legend(loc="lower left")
        else:
            needs = "posed parts or face polygons" if kind == "faces" else "complete labels"
            panels[kind].text(0.5, 0.5, f"needs {needs}", ha="center")
    bands = summary.get("calibration", [])
    panels["calibration"].plot(
        [0, 1], [0, 1], ":", [band["probability"] for band in bands], [band["right"] for band in bands], "o-"
    )
    panels["calibration"].set(title="calibration", xlabel="stated probability", ylabel="share that is right")
    panels["stages"].bar(*zip(*summary["recall_lost_at"].items(), strict=True))
    panels["stages"].set(title="recall lost at each stage")
    _confusion(panels["confusion"], summary["confusion"])
    return figure


def _confusion(axes: Axes, confusion: dict[str, dict[str, int]]) -> None:
    names = [*sorted({*confusion, *(name for row in confusion.values() for name in row)} - {NOTHING}), NOTHING]
    counts = np.array([[confusion.get(true, {}).get(found, 0) for found in names] for true in names])
    axes.imshow(counts / counts.sum(1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1.6)
    for row, column in np.argwhere(counts):
        axes.text(column, row, str(counts[row, column]), ha="center", va="center")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(title="confusion", xlabel="found", ylabel="true")


def draw_case(truth: Annotated, score: Score) -> Image.Image:
    """Draw the overlay, with a white box round each missed part and the stage that lost it."""
    overlay = draw_overlay(truth.photo.image, score.scene)
    zoom = overlay.width / truth.photo.image.width
    canvas = np.array(overlay)
    required = [part for part in truth.parts if part.required]
    missed = [
        (outcome, part.box.numpy() * zoom)
        for outcome, part in zip(score.outcomes, required, strict=True)
        if outcome.lost_at
    ]
    for _, box in missed:
        draw_lines(canvas, box[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]][None], WHITE, 2, closed=True)
    picture = Image.fromarray(canvas)
    for outcome, box in missed:
        draw_caption(picture, f"{outcome.volume}: lost at {outcome.lost_at}", (box[0, 0], box[1, 1] + 18), WHITE, 13)
    return picture
