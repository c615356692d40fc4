"""Calibrations, lenses and EXIF."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational
from staging import on_the_ground, overlap, perfect_cues, posed, stage

import volparts
from volparts import Camera, Scene, VolpartsError
from volparts.cli import main
from volparts.cues.focal_tag import checked_tag
from volparts.io.exif import exif_camera
from volparts.retrieval import ShapeIndex, read_index, write_index

CASES = Path(__file__).parent / "cases"
SIZE = 640, 480
BARREL = [-0.32, 0.11, 0.001, -0.002, -0.015]


def matrix(fx, fy, cx, cy):
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])


@pytest.mark.parametrize(
    ("K", "cause"),
    [
        ((1050, 1050, 639.5, 479.5), "about 1280x960"),
        ((262, 262, 159.5, 119.5), "about 320x240"),
        ((910, 910, 655, 352), "about 1311x705"),
        ((2000, 2000, 1439.5, 959.5), "about 2880x1920"),
        ((840, 1120, 511.5, 511.5), "about 1024x1024"),
        ((446, 446, 271.5, 203.5), "about 544x408"),
        ((525, 525, 0, 0), "about 1x1"),
        ((525, 525, 239.5, 319.5), "about 480x640"),
        ((0.82, 1.09, 0.5, 0.5), "normalised"),
        ((4.2, 4.2, 319.5, 239.5), "must be in pixels"),
        ((1e9, 1e9, 319.5, 239.5), "too long"),
        ((525, 52500, 319.5, 239.5), "100 times as long"),
        ((525, 525, 1e9, 239.5), "too far outside"),
    ],
)
def test_the_K_of_another_picture_is_refused_with_the_likely_cause(K, cause):
    with pytest.raises(VolpartsError, match=cause):
        Camera.from_opencv(matrix(*K), None, SIZE)


def test_a_crop_can_say_so_and_need_not_where_nothing_else_explains_its_K():
    assert Camera.from_opencv(matrix(525, 525, 639.5, 479.5), None, SIZE, cropped=True).K[0, 2] == 639.5
    assert Camera.from_opencv(matrix(525, 525, -40, 100), None, SIZE).K[0, 2] == -40
    assert Camera.from_opencv(matrix(525, 525, 345, 221), None, SIZE).K[0, 2] == 345


def test_a_telescope_and_a_squeezed_picture_are_cameras():
    assert Camera.from_opencv(matrix(1e5, 1e5, 319.5, 239.5), None, SIZE).K[0, 0] == 1e5
    assert Camera.from_opencv(matrix(370, 1230, 319.5, 239.5), None, SIZE).K[1, 1] == 1230


def test_predict_refuses_the_K_of_another_picture_unless_it_is_cropped():
    model = volparts.load(cues="classic", side=64, refinement_steps=0)
    images = torch.full((1, 3, 48, 64), 0.5)
    K = torch.tensor(matrix(100, 100, 63.5, 47.5)).float()
    with pytest.raises(VolpartsError, match="about 128x96"):
        model.predict(images, K)
    assert torch.equal(model.predict(images, K, cropped=True).K[0], K)


def test_a_bare_K_is_a_camera(model):
    image, K = stage(posed("cuboid")).image, matrix(400, 400, 127.5, 127.5)
    scenes = [model(image, K), *model([image] * 3, K.tolist()), *model([image] * 2, torch.tensor(np.stack([K, K])))]
    assert [scene.camera.K.tolist() for scene in scenes] == [K.tolist()] * 6
    with pytest.raises(VolpartsError, match="K must be a 3x3 matrix"):
        model(image, [400, 400, 127.5, 127.5])


@pytest.mark.parametrize(("lens", "distortion"), [("standard", BARREL), ("fisheye", [0.05, -0.02, 0.004, -0.001])])
def test_a_lens_is_opencvs_and_rays_undo_it_out_to_the_corners(lens, distortion):
    K, zero = matrix(400, 410, 322, 236), np.zeros(3)
    camera = Camera.from_opencv(K, distortion, SIZE, lens)
    pixels = torch.cartesian_prod(torch.linspace(0, 639, 9), torch.linspace(0, 479, 7))
    rays = camera.rays(pixels)
    project = cv2.fisheye.projectPoints if lens == "fisheye" else cv2.projectPoints
    np.testing.assert_allclose(
        project(rays.double().numpy()[None], zero, zero, K, np.array(distortion))[0].reshape(-1, 2), pixels, atol=0.05
    )
    torch.testing.assert_close(camera.project(3 * rays), pixels, atol=0.05, rtol=0)


@pytest.mark.parametrize(("lens", "distortion", "x"), [("standard", BARREL, 4.2), ("fisheye", None, 4.0)])
def test_an_object_at_the_rim_of_a_wide_lens_is_found(model, lens, distortion, x):
    """A pinhole picture with the same K would not hold it."""
    camera, box = (
        Camera.from_opencv(matrix(400, 400, 319.5, 239.5), distortion, SIZE, lens),
        posed("cuboid", at=(x, 0, 4.5)),
    )
    pinhole = Camera.from_focal(400, (1100, 800))
    lookup = pinhole.project(torch.from_numpy(camera.pixel_rays())).numpy()
    photo = cv2.remap(stage(box, camera=pinhole).image, lookup, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    (part,) = model(photo, camera).parts
    assert part.volume == "cuboid" and overlap(part, box) > 0.75


def test_a_fisheye_gives_true_sizes_and_its_lens_is_stored(model, tmp_path):
    lens = ["K=260,260,319.5,239.5", "lens=fisheye", "distortion=0,0,0,0", f"depth={CASES / 'fisheye.depth.png'}"]
    assert main(["infer", str(CASES / "fisheye.jpg"), *lens, f"output={tmp_path}"]) == 0
    scene = Scene.load(tmp_path / "fisheye.jpg.json")
    assert sorted(scene.parts[0].size) == pytest.approx([0.08, 0.14, 0.2], rel=0.05)
    write_index(ShapeIndex().added([(scene, "a")]), tmp_path / "a.index")
    assert scene.camera.lens == read_index(tmp_path / "a.index").search(scene)[0].scene.camera.lens == "fisheye"


CANON = {"FocalLength": IFDRational(35), "FocalPlaneXResolution": IFDRational(35122, 10)}


@pytest.mark.parametrize(
    ("make", "size", "tags", "degrees"),
    [
        ("Google", (3072, 4080), {"FocalLengthIn35mmFilm": 24, "DigitalZoomRatio": IFDRational(2)}, 39.6),
        ("Google", (3072, 4080), {"FocalLengthIn35mmFilm": 24, "DigitalZoomRatio": IFDRational(0, 0)}, 71.5),
        ("Apple", (3024, 4032), {"FocalLengthIn35mmFilm": 48, "DigitalZoomRatio": IFDRational(2)}, 39.7),
        ("samsung", (4000, 3000), {"FocalLengthIn35mmFilm": 24, "DigitalZoomRatio": IFDRational(2)}, 39.7),
        ("samsung", (4000, 1848), {"FocalLengthIn35mmFilm": 115}, 17.1),
        ("Canon", (3888, 2592), CANON, 43.8),
        ("Canon", (972, 648), CANON | {"ExifImageWidth": 3888, "ExifImageHeight": 2592}, 43.8),
        ("Canon", (972, 648), CANON | {"ExifImageWidth": 972, "ExifImageHeight": 648}, None),
        ("Canon", (2048, 1365), CANON | {"FocalPlaneXResolution": IFDRational(3849), "ExifImageWidth": 2048}, None),
        ("Canon", (3600, 2400), CANON | {"FocalPlaneXResolution": IFDRational(3849), "ExifImageWidth": 3600}, None),
        ("Canon", (3888, 2592), CANON | {"FocalLengthIn35mmFilm": 4500}, 43.8),
        ("Other", (4000, 3000), {"FocalLengthIn35mmFilm": 4500}, None),
    ],
)
def test_exif_as_real_cameras_write_it(make, size, tags, degrees):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = make
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    camera = exif_camera(exif, size)
    found = camera and np.degrees(2 * np.arctan(max(size) / 2 / camera.K[0, 0]))
    assert found == (degrees and pytest.approx(degrees, abs=0.1))


@pytest.mark.parametrize(
    ("true_zoom", "seen_zoom", "has_depth", "zoom", "source"),
    [
        (1, 1.2, False, 1, "exif"),  # resized
        (1.7, 1.7, False, 1.7, "exif"),  # cropped
        (1.7, 1.3, False, 1, "exif"),  # cropped, but the picture alone is not sure of it
        (1.7, 1.3, True, 1.7, "exif"),
        (1, 1.3, True, 1, "exif"),
        (4, 4, False, 4, "default"),  # cropped, and then enlarged
    ],
)
def test_the_picture_and_the_depth_may_overrule_the_tag_of_a_smaller_photo(
    true_zoom, seen_zoom, has_depth, zoom, source
):
    tagged = replace(Camera.from_focal(260, (256, 256), "exif"), crop_zoom=1.7)
    box = "cuboid", (0.9, 0.7, 0.5), (0, 0, 0.25)
    staged = on_the_ground(box, camera=tagged.zoomed(true_zoom), distance=2.5 * true_zoom, pitch=0.8)
    cues = perfect_cues(staged, solids=True)
    cues = replace(cues, perspective=cues.perspective._replace(zoom=seen_zoom, zoom_spread=0.2))
    found = checked_tag(tagged, cues, staged.depth if has_depth else None)
    assert (found.K[0, 0] / 260, found.source) == (pytest.approx(zoom), source)
    assert checked_tag(replace(tagged, crop_zoom=1), cues, None).K[0, 0] == 260


@pytest.mark.parametrize("cropped", [False, True])
def test_a_photo_that_kept_its_exif_gives_true_metres_whether_resized_or_cropped(model, tmp_path, cropped):
    full = Camera.from_focal(800, (960, 720))
    staged = on_the_ground(("cuboid", (0.9, 0.7, 0.5), (0, 0, 0.25)), camera=full, pitch=0.7)
    exif, tags = Image.Exif(), ExifTags.Base
    recorded = {tags.FocalLengthIn35mmFilm: 29, tags.ExifImageWidth: 960, tags.ExifImageHeight: 720}
    exif.get_ifd(ExifTags.IFD.Exif).update(recorded)
    window = np.s_[180:540, 240:720] if cropped else np.s_[::2, ::2]
    Image.fromarray(staged.image[window]).save(tmp_path / "a.jpg", exif=exif, quality=95)
    scene = model(tmp_path / "a.jpg", depth=staged.depth[window].copy())
    assert np.sort(scene.parts[0].size) == pytest.approx([0.5, 0.7, 0.9], rel=0.08) and scene.metres_spread == 0


def test_metres_that_rest_on_a_guessed_focal_length_say_how_uncertain_they_are(tmp_path, capsys):
    Image.fromarray(on_the_ground(("ellipsoid", (0.9, 0.9, 0.9), (0, 0, 0.45))).image).save(tmp_path / "a.png")
    assert main(["infer", str(tmp_path / "a.png"), "camera_height=2", f"output={tmp_path}"]) == 0
    spread = json.loads((tmp_path / "a.png.json").read_text())["metres_spread"]
    assert spread > 0.05 and f"may be {spread:.0%} out" in capsys.readouterr().out
