"""A ray-traced box of known size, with its photo, depth and mask in the forms that people have them."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from staging import from_true_faces, posed, stage

from volparts import Camera, VolpartsError
from volparts.data.synthetic.objects import turn, vector
from volparts.draw import draw_overlay
from volparts.io.photos import open_photo
from volparts.io.prompts import read_prompts

CASES = Path(__file__).parent / "cases"
CAMERA = Camera.from_focal(525, (640, 480))
PHOTO, DEPTH, MASK = (np.array(Image.open(CASES / f"box.{name}")) for name in ("jpg", "depth.png", "mask.png"))
HOLES = np.random.default_rng(0).random(DEPTH.shape) < 0.6


@pytest.fixture(scope="module")
def box(model):
    return model(PHOTO, CAMERA)


def assert_is_the_box(scene):
    (part,) = scene.parts
    assert (part.volume, sorted(part.size)) == ("cuboid", pytest.approx([0.08, 0.14, 0.2], rel=0.05))


def saved(path, values):
    np.save(path, values) if path.suffix == ".npy" else cv2.imwrite(str(path), values)
    return path


DEPTHS = {
    "holes at 65535": lambda _: np.where(HOLES, 65535, DEPTH).astype(np.uint16),
    "holes at 65.535 m": lambda _: np.where(HOLES, 65535, DEPTH) / 1000,
    "holes at 32767": lambda _: np.where(HOLES, 32767, DEPTH).astype(np.int16),
    "holes at NaN": lambda _: np.where(HOLES, np.nan, DEPTH / 1000),
    "a masked array": lambda _: np.ma.array(np.where(HOLES, 2000, DEPTH), mask=HOLES),
    "a PNG of three channels": lambda folder: saved(folder / "a.png", np.dstack([DEPTH] * 3)),
    "H x W x 1": lambda _: DEPTH[..., None],
    "1 x H x W": lambda _: DEPTH[None],
    "three equal channels": lambda _: np.dstack([DEPTH] * 3),
    "a tensor": lambda _: torch.tensor(DEPTH / 1000)[None, None].requires_grad_(),
    "a PIL image": lambda _: Image.fromarray(DEPTH),
    "a NumPy file": lambda folder: saved(folder / "a.npy", DEPTH / 1000),
    "a TIFF of floats": lambda folder: saved(folder / "a.tif", np.float32(DEPTH / 1000)),
    "256 x 192": lambda _: cv2.resize(DEPTH, (256, 192), interpolation=cv2.INTER_NEAREST),
}


@pytest.mark.parametrize("kind", DEPTHS)
def test_depth_in_any_form_gives_the_box(box, tmp_path, kind):
    assert_is_the_box(box.with_depth(DEPTHS[kind](tmp_path)))


@pytest.mark.parametrize(
    ("depth", "scale"), [(DEPTH * 1.0, None), (DEPTH / 10, None), (DEPTH, 1000), (DEPTH, 1), (DEPTH / 1000, 0.001)]
)
def test_depth_in_a_wrong_unit_is_refused(box, depth, scale):
    with pytest.raises(VolpartsError, match=r"unit is probably wrong.*0\.001 for millimetres"):
        box.with_depth(depth, scale)


def test_a_far_scene_can_say_that_its_floats_are_metres(box):
    assert box.with_depth(DEPTH * 1.0, 1).parts[0].size.max() == pytest.approx(200, rel=0.05)


def test_depth_needs_a_camera_and_the_photos_own_view(model, box):
    with pytest.raises(VolpartsError, match="give K or fov"):
        model(PHOTO).with_depth(DEPTH)
    with pytest.raises(VolpartsError, match="photo's own view"):
        box.with_depth(DEPTH.T)


@pytest.mark.parametrize(
    "state",
    [
        "torch.inference_mode()",
        "torch.autocast('cpu')",
        "torch.device('meta')",
        "contextlib.nullcontext(torch.set_default_dtype(torch.float64))",
    ],
)
def test_the_callers_torch_state_changes_nothing_and_is_kept(box, tmp_path, state):
    """In a new process, because what is cached under one state is used under the next."""
    program = f"""
import contextlib, torch, volparts, volparts.draw, transformers.models.dinov2.modeling_dinov2
state = lambda: (torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu"), torch.zeros(1).type())
with {state}:
    before, model, photo = state(), volparts.load(), {str(CASES / "box.jpg")!r}
    scene = model(photo, volparts.Camera.from_focal(525, (640, 480)))
    volparts.draw.draw_overlay(photo, scene), model.surfaces(photo), scene.with_length(0.2).export("a.urdf")
    assert state() == before
assert model(photo).parts
print(*scene.parts[0].size)
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, check=True, stdout=subprocess.PIPE, timeout=300
    ).stdout
    assert [*map(float, printed.split())] == pytest.approx(box.parts[0].size, rel=1e-3)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_16_bit_type_give_the_photo(tmp_path, bits):
    deep = (PHOTO * ((2**bits - 1) / 255)).round().astype(np.uint16)
    for photo in (deep, saved(tmp_path / "a.png", deep[..., ::-1]), saved(tmp_path / "a.tif", deep[..., ::-1])):
        assert np.abs(np.array(open_photo(photo).image, int) - PHOTO).max() <= 1


def test_a_fourth_byte_of_padding_is_no_transparency():
    bgrx = np.dstack([PHOTO[..., ::-1], np.zeros_like(PHOTO[..., 0])])
    assert np.array_equal(open_photo(bgrx, "bgr").image, PHOTO)
    assert np.array_equal(open_photo(Image.fromarray(bgrx[..., [2, 1, 0, 3]])).image, PHOTO)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_turned_uncompressed_grey_tiff_is_upright(tmp_path, orientation):
    grey, exif = Image.fromarray(PHOTO).convert("L"), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for name in ("a.tif", "a.png"):
        grey.save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "a.tif") as unread:
        for photo in (tmp_path / "a.tif", unread):
            assert np.array_equal(open_photo(photo).image, open_photo(tmp_path / "a.png").image)


MASKS = {
    "labels": lambda _: MASK * np.uint16(3),
    "a file of labels": lambda folder: saved(folder / "a.png", MASK * np.uint16(1)),
    "a large label": lambda _: MASK * np.int32(26001),
    "alpha": lambda folder: saved(folder / "a.png", np.dstack([0 * PHOTO, np.uint8(255) * MASK])),
    "a soft edge": lambda _: np.where(MASK, 255, 0.4 * cv2.blur(255.0 * MASK, (5, 5))).astype(np.uint8),
    "a cut-out": lambda _: Image.fromarray(np.dstack([PHOTO, np.uint8(255) * MASK])),
    "a tensor": lambda _: torch.tensor(MASK)[None],
    "a NumPy file": lambda folder: saved(folder / "a.npy", MASK),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_in_any_form_is_read(tmp_path, kind):
    (prompt,) = read_prompts(CAMERA.size, mask=MASKS[kind](tmp_path))
    assert np.array_equal(np.array(prompt.mask) > 0, MASK)


@pytest.mark.parametrize("labels", [np.uint8([0, 1, 255]), np.uint8([0, 100, 200]), np.float32([0, 1, 2]), "palette"])
def test_a_mask_of_several_labels_gives_a_prompt_for_each(labels):
    mask = np.uint8(MASK * (1 + (np.arange(640) > 320)))
    palette = Image.fromarray(mask)
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    prompts = read_prompts(CAMERA.size, mask=palette if isinstance(labels, str) else labels[mask])
    assert np.array_equal([np.array(prompt.mask) > 0 for prompt in prompts], [mask == 1, mask == 2])


def test_an_overlay_takes_the_photo_as_the_model_did(model):
    path = CASES / "portrait.jpg"
    scene, upright = model(path), ImageOps.exif_transpose(Image.open(path))
    expected = draw_overlay(upright, scene)
    assert expected.size == (480, 640)
    assert all(draw_overlay(photo, scene) == expected for photo in (path, Image.open(path), np.array(upright)))
    assert draw_overlay(np.array(upright)[..., ::-1], scene, "bgr") == expected
    with pytest.raises(VolpartsError, match="its scene is of one of"):
        draw_overlay(PHOTO, scene)


def test_a_length_that_the_frame_cuts_off_is_unseen_and_gives_no_scale(model, box):
    scene = model(CASES / "cut_off_can.jpg", CAMERA)
    assert (scene.parts[0].unseen, box.parts[0].unseen) == (["z"], [])
    for axis in (None, "z"):
        with pytest.raises(VolpartsError, match="does not show the length of part 0 along z"):
            scene.with_length(0.2, 0, axis)
    measured = scene.with_depth(CASES / "cut_off_can.depth.png").parts[0]
    assert scene.with_length(0.07, 0, "x").parts[0].translation == pytest.approx(measured.translation, abs=0.02)


def test_so_is_one_whose_end_is_behind_another_object(frozen):
    upright, (cuboid, wall) = turn(np.pi / 2 + 0.3, 0, 0), posed("cuboid", turn(np.pi / 2 + 0.3, 0, 0.3), (0, 0.3, 2))
    staged = stage(
        posed("cylinder", upright, (0, -0.05, 3), (0.7,) * 5), (cuboid, wall._replace(size=vector(0.7, 0.2, 0.4)))
    )
    unseen = {part.volume: part.unseen for part in from_true_faces(staged, frozen).parts}
    assert unseen == {"cylinder": ["z"], "cuboid": []}
