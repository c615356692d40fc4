from collections import Counter

import pytest
import torch
from staging import PAPER

from volparts.asv import build_spaces
from volparts.geometry.rendering import rasterizer
from volparts.vocabulary import Label, sweep_volume


@pytest.fixture(scope="module")
def labels():
    sweeps = {
        name: sweep_volume(volume, 300, rasterizer("torch"), torch.device("cpu")) for name, volume in PAPER.items()
    }
    return build_spaces(PAPER, sweeps, T=16, components=8, entries=50)[0]


def test_rendering_discovers_the_known_aspects(labels):
    aspects = {(label.volume, labels.aspect_name(label)) for label in labels.of_order(1)}
    assert aspects == {
        *(("cuboid", name) for name in ("right", "right+back", "right+back+bottom")),
        *(("cylinder", name) for name in ("side", "bottom", "side+bottom")),
        *(("tapered_cylinder", name) for name in ("side", "wide_end", "side+wide_end", "side+narrow_end")),
        ("ellipsoid", "skin"),
        ("bent_ellipsoid", "skin"),
    }


def test_symmetry_merges_labels_but_mirror_images_stay_apart(labels):
    assert Counter(label.volume for label in labels.of_order(3)) == {"cuboid": 2}
    corner = Label("cuboid", (0, 1, 5), ((0, 1), (0, 5), (1, 5)), (0, 1, 5))
    turned, mirrored = corner._replace(faces=(1, 5, 0)), corner._replace(faces=(1, 0, 5))
    assert labels.index(corner) == labels.index(turned) != labels.index(mirrored)


def test_the_shipped_labels_are_those_that_rendering_finds(labels, frozen):
    assert frozen.aspects.labels.by_order == labels.by_order
