"""The labels and lines of an overlay, as they are drawn."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from arranging import CAMERA, arranged, crowd, piece, room
from PIL import Image, ImageDraw

from volparts import Camera
from volparts.draw import draw_overlay
from volparts.draw.labels import probability_text
from volparts.report.preview import preview
from volparts.vocabulary.colours import colour_of

GREY = (120, 120, 120)


class Text(NamedTuple):
    text: str
    left: float
    top: float
    right: float
    bottom: float


@pytest.fixture
def texts_of(monkeypatch):
    """Return a function that draws a scene's overlay, and gives every text on it."""
    texts = []
    draw_text = ImageDraw.ImageDraw.text

    def record(draw, place, text, fill, font, **options):
        texts.append(Text(text, *draw.textbbox(place, text, font, **options)))
        draw_text(draw, place, text, fill, font, **options)

    def texts_of(scene):
        texts.clear()
        width, height = draw_overlay(Image.new("RGB", scene.camera.size, GREY), scene).size
        for text in texts:
            assert 0 <= text.left < text.right <= width and 0 <= text.top < text.bottom <= height
        for a, b in itertools.combinations(texts, 2):
            assert a.right <= b.left or b.right <= a.left or a.bottom <= b.top or b.bottom <= a.top
        return {text.text: text for text in texts}

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return texts_of


def test_a_number_is_a_parts_id_and_a_probability_is_the_reports(texts_of):
    lamp = arranged(
        piece("tapered_cylinder", (0.25, 0.25, 0.15), (0, 0.8, 0.3), probability=0.80497),
        piece("cylinder", (0.02, 0.02, 0.2), (0, 0.8, 0.13), probability=0.896),
        piece("cylinder", (0.15, 0.15, 0.03), (0, 0.8, 0.015), approximate=True),
    )
    lamp.parts[1].id = 7
    assert set(texts_of(lamp)) == {"0 tapered_cylinder 0.80", "7 cylinder 0.89", "~2", "~ approximate"}
    assert [part["probability_text"] for part in preview(lamp)["parts"][:2]] == ["0.80", "0.89"]


def test_a_probability_passes_the_threshold_that_it_shows_and_not_the_next():
    for step in range(101):
        assert probability_text(step / 100) == probability_text(step / 100 + 0.00999) == f"{step / 100:.2f}"


def test_labels_at_the_top_of_the_picture_are_whole_and_apart(texts_of):
    boxes = [piece("cuboid", (0.2, 0.2, 0.2), (0.02 * number, 1.7 + number / 20, 0.1)) for number in range(4)]
    assert len(texts_of(arranged(*boxes))) == 4


def test_a_label_lies_on_what_shows_of_its_part(texts_of):
    scene = arranged(
        piece("cuboid", (0.7, 0.05, 0.25), (0, 0.9, 0.125)), piece("cuboid", (0.2, 0.05, 0.3), (0, 0.8, 0.15), object=1)
    )
    front = scene.parts[1]
    across = CAMERA.project(front.solid.place(scene.volumes["cuboid"].mesh.vertices))[:, 0]
    texts = texts_of(scene)
    assert across.min() < texts["1 cuboid 0.90"].left and texts["1 cuboid 0.90"].right < across.max()
    assert texts["0 cuboid 0.90"].right < across.min() or across.max() < texts["0 cuboid 0.90"].left


def test_thirty_named_parts_each_have_a_number_and_their_volumes_a_key(texts_of):
    scene = room(30)
    scene.parts = [replace(part, approximate=False) for part in scene.parts]
    assert set(texts_of(scene)) == {*map(str, range(30)), "cuboid", "cylinder", "tapered_cylinder", "ellipsoid"}


def test_a_room_numbers_every_named_part_and_the_approximate_ones_that_have_room(texts_of):
    texts = texts_of(room())
    assert {text for text in texts if text.isdigit()} == {str(number) for number in range(0, 100, 8)}
    assert 10 < sum(text.startswith("~") for text in texts) < 50


def test_an_approximate_part_has_no_volumes_colour_and_no_lines_where_it_is_hidden():
    def drawn(*pieces):
        return np.array(draw_overlay(Image.new("RGB", CAMERA.size, GREY), arranged(*pieces)))

    ball = piece("ellipsoid", (0.1, 0.1, 0.1), (0, 1.2, 0.05))
    assert (drawn(ball) == colour_of("ellipsoid")).all(2).any()
    assert np.ptp(drawn(replace(ball, approximate=True)), axis=2).max() < 60
    wall = piece("cuboid", (0.6, 0.05, 0.4), (0, 0.9, 0.2), approximate=True)
    x, y = CAMERA.project(torch.tensor(arranged(ball).parts[0].translation)).int().tolist()
    beside_its_middle = drawn(wall, replace(ball, approximate=True))[y, x - 35 : x - 20]
    assert (beside_its_middle == GREY).all()


def test_parts_that_reach_behind_the_camera_or_lie_outside_the_picture_are_drawn_as_far_as_they_show(texts_of):
    bench = piece("cuboid", (0.3, 3, 0.1), (0.2, 0.5, 0.05))
    outside = piece("cuboid", (0.1, 0.1, 0.1), (3, 1, 0.05))
    behind = piece("cuboid", (0.1, 0.1, 0.1), (0, -2, 0.05), approximate=True)
    assert set(texts_of(arranged(bench, outside, behind))) == {"0 cuboid 0.90", "~ approximate"}


@pytest.mark.parametrize("size", [(4000, 3000), (2000, 150), (150, 2000)])
def test_labels_fit_a_picture_of_any_shape_whatever_their_names(texts_of, size):
    scene = replace(crowd(), camera=Camera.from_fov(60, size))
    name = "a very long name " * 20
    scene.volumes[name] = scene.volumes["cuboid"]
    scene.parts[0].volume = name
    assert any(text.split()[0] == "0" for text in texts_of(scene))
