"""A vocabulary's volumes, their aspects, and the faces of each, as in the paper's figure 1a."""

from collections import defaultdict

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from volparts.geometry.mesh import triangle_normals
from volparts.geometry.rendering import rasterizer
from volparts.vocabulary import Label, ViewSweep, Vocabulary, Volume, sweep_volume
from volparts.vocabulary.labels import RARE, aspects_seen, canonical

VIEWS = 1000
COLUMNS = 8


def draw_vocabulary(vocabulary: Vocabulary) -> Figure:
    """Draw each volume and its aspects. Under each aspect lie its faces, apart."""
    rows = []
    for volume in vocabulary.values():
        sweep = sweep_volume(volume, VIEWS, rasterizer("torch"), torch.device("cpu"))
        aspects = _aspects(volume, sweep)
        rows += [
            (volume, sweep, aspects[first : first + COLUMNS], not first) for first in range(0, len(aspects), COLUMNS)
        ]
    columns = 1 + max(len(aspects) for _, _, aspects, _ in rows)
    figure = Figure(figsize=(1.7 * columns, 2.0 * len(rows)), layout="constrained")
    for (volume, sweep, aspects, first), panels in zip(
        rows, figure.subplots(len(rows), columns, squeeze=False), strict=True
    ):
        for axes in panels:
            axes.set(xlim=(-1.5, 1.5), ylim=(2.1, -1.1), aspect="equal")
            axes.set_axis_off()
        if first:
            panels[0].set_title(volume.name, fontweight="bold", parse_math=False)
            _draw_volume(panels[0], volume)
        for axes, (aspect, views) in zip(panels[1:], aspects, strict=False):
            names = "+".join(volume.surfaces[surface] for surface in aspect.visible)
            axes.set_title(f"{names}\n{len(views) / VIEWS:.0%} of views", fontsize=7, parse_math=False)
            # The clearest view is the one whose smallest face is largest.
            _draw_aspect(
                axes, sweep, views[int(sweep.shares[views].where(sweep.shares[views] > 0, 1).amin(1).argmax())]
            )
    return figure


def _aspects(volume: Volume, sweep: ViewSweep) -> list[tuple[Label, list[int]]]:
    """List the aspects, each with its views, the commonest first."""
    views = defaultdict(list)
    for view, aspect in enumerate(aspects_seen(volume, sweep.shares, sweep.adjacent)):
        views[canonical(volume, aspect)].append(view)
    return sorted((pair for pair in views.items() if len(pair[1]) >= RARE * VIEWS), key=lambda pair: -len(pair[1]))


def _draw_volume(axes: Axes, volume: Volume) -> None:
    tilted = torch.tensor([[0.82, -0.57, 0], [-0.24, -0.35, -0.91], [0.52, 0.74, -0.42]])
    solid = volume.shapes(torch.tensor([0.6, 0.4, 0.7, 0.6, 0.6]))
    mesh = volume.tessellate(48, 23)
    corners = 2 * solid._replace(rotation=tilted).place(mesh.vertices)[mesh.triangles]
    normals = torch.nn.functional.normalize(triangle_normals(corners), dim=1)
    order = corners[..., 2].mean(1).argsort(descending=True)
    order = order[normals[order, 2] < 0]
    greys = (0.55 - 0.35 * normals[order] @ torch.tensor([0.4, 0.6, 0.69]))[:, None].expand(-1, 3).numpy()
    axes.add_collection(
        PolyCollection(list(corners[order, :, :2].numpy()), facecolors=greys, edgecolors=greys, linewidths=0.3)
    )


def _draw_aspect(axes: Axes, sweep: ViewSweep, view: int) -> None:
    contours = sweep.faces.contours[view, sweep.shares[view] > 0].numpy()
    contours = (contours - contours.mean()) / np.abs(contours - contours.mean()).max()
    zoom = min(0.45, 1.4 / len(contours))
    for place, contour in enumerate(
        sorted(contours, key=lambda outline: -outline.std())
    ):  # a ring goes under its middle
        apart = (contour - contour.mean()) * zoom + (place - (len(contours) - 1) / 2) * 2.1 * zoom + 1.6j
        for points in (contour, apart):
            axes.fill(points.real, points.imag, facecolor=f"C{place}", edgecolor="black", linewidth=0.7)
