"""Photos, result files and checkpoints."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from staging import from_true_faces, posed, stage

import volparts
from volparts import Scene, VolpartsError
from volparts.common.paths import CHECKPOINTS
from volparts.draw import draw_overlay
from volparts.io.photos import open_photo

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)


@pytest.mark.parametrize(
    "photo",
    [
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.uint16) * 257,
        Image.fromarray(PIXELS),
        torch.tensor(PIXELS).permute(2, 0, 1) / 255,
    ],
)
def test_every_kind_of_array_gives_the_same_picture(photo):
    assert np.array_equal(open_photo(photo).image, PIXELS)


def test_an_ambiguous_layout_is_refused_with_its_shape():
    with pytest.raises(VolpartsError, match=r"\(3, 9, 3\)"):
        open_photo(np.zeros((3, 9, 3)))


def test_a_rotated_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    photo = open_photo(tmp_path / "a.png")
    assert np.array_equal(photo.image, PIXELS)
    assert photo.camera.size == (40, 30)


def test_transparency_is_white_and_16_bit_grey_is_grey(tmp_path):
    Image.fromarray(np.full((5, 5), 128 * 257, np.uint16)).save(tmp_path / "deep.png")
    assert open_photo(tmp_path / "deep.png").image.getpixel((0, 0)) == (128, 128, 128)
    cut_out = Image.new("RGBA", (5, 5), (255, 0, 0, 0))
    cut_out.putpixel((2, 2), (255, 0, 0, 255))
    assert open_photo(cut_out).image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(("size", "source"), [((360, 240), "exif"), ((320, 240), "default"), ((250, 240), "default")])
def test_an_exif_focal_length_counts_unless_the_photo_was_cropped(tmp_path, size, source):
    exif, tags = Image.Exif(), ExifTags.Base
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {tags.FocalLengthIn35mmFilm: 50, tags.ExifImageWidth: 3600, tags.ExifImageHeight: 2400}
    )
    Image.new("RGB", size).save(tmp_path / "a.jpg", exif=exif)
    camera = open_photo(tmp_path / "a.jpg").camera
    assert camera.source == source
    assert (camera.K[0, 0] == pytest.approx(500)) == (source == "exif")


def test_a_result_file_can_be_read_back_and_drawn_without_its_checkpoint(frozen, tmp_path):
    staged = stage(posed("tapered_cylinder"))
    scene, photo = from_true_faces(staged, frozen), Image.fromarray(staged.image)
    scene.save(tmp_path / "a.json")
    Scene.load(tmp_path / "a.json").save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    drawn = draw_overlay(photo, Scene.load(tmp_path / "a.json"))
    assert drawn == draw_overlay(photo, scene) != photo.resize(drawn.size)

    document = json.loads((tmp_path / "a.json").read_text())
    assert {"format", "image", "camera", "units", "parts", "relations"} <= set(document)
    assert {"id", "volume", "probability", "size", "shape", "rotation", "translation"} <= set(document["parts"][0])
    assert list(document["parts"][0]["shape"]) == ["taper"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CHECKPOINTS / "classic", tmp_path / "model")


@pytest.fixture
def saved_and_changed(tmp_path):
    """Return a model that was saved to `tmp_path`, and whose weights in two files have changed since."""
    model = volparts.load(cues="classic")
    model.save(tmp_path)
    with torch.no_grad():
        model.potentials.selection_penalty += 1
        next(model.face_detector.parameters()).zero_()
    return model


def test_a_refused_save_leaves_the_checkpoint_as_it_was(saved_and_changed, tmp_path):
    index = json.loads((tmp_path / "model.json").read_text())
    index["settings"]["threshold"] = 0.123
    (tmp_path / "model.json").write_text(json.dumps(index))
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(VolpartsError, match=r"model\.json has been changed"):
        saved_and_changed.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before
    assert volparts.load(tmp_path).checkpoint.settings.threshold == 0.123


def test_a_save_that_is_killed_at_any_step_leaves_the_old_model_or_the_new(
    saved_and_changed, tmp_path, tmp_path_factory, monkeypatch
):
    def weights(model):
        return model.potentials.selection_penalty.item(), next(model.face_detector.parameters()).any().item()

    old = weights(volparts.load(tmp_path))
    snapshots = []

    def copying_first(step):
        """A copy of the folder is what a kill at that moment would leave."""

        def stand_in(*arguments):
            snapshots.append(shutil.copytree(tmp_path, tmp_path_factory.mktemp("killed") / "model"))
            return step(*arguments)

        return stand_in

    with monkeypatch.context() as patch:
        for step in ("write_bytes", "rename", "replace", "rmdir"):
            patch.setattr(Path, step, copying_first(getattr(Path, step)))
        saved_and_changed.save(tmp_path)
    assert {weights(volparts.load(folder)) for folder in snapshots} == {old, weights(saved_and_changed)}
    saved_and_changed.save(snapshots[1])
    assert weights(volparts.load(snapshots[1])) == weights(saved_and_changed)


def test_missing_weights_are_an_error(folder):
    (folder / "potentials.safetensors").unlink()
    with pytest.raises(VolpartsError, match=r"missing.*potentials"):
        volparts.load(folder)


def test_a_solvers_setting_can_be_replaced_on_loading_and_the_rest_of_its_group_stays():
    stored = volparts.load(cues="classic").checkpoint.settings.fitting
    fitting = volparts.load(cues="classic", fitting={"normal_weight": 0}).checkpoint.settings.fitting
    assert vars(fitting) == vars(stored) | {"normal_weight": 0}
    for wrong in (3, {"weight": 1}, {"normal_weight": -1}, {"normal_noise": 0}, {"starts": 1.5}):
        with pytest.raises(volparts.VolpartsError, match=r"fitting\S* must be"):
            volparts.load(cues="classic", fitting=wrong)


def test_weights_from_another_checkpoint_are_an_error(folder):
    shutil.copy(CHECKPOINTS / "learned" / "potentials.safetensors", folder)
    with pytest.raises(VolpartsError, match="does not match"):
        volparts.load(folder)


def test_a_newer_format_is_refused(folder):
    (folder / "model.json").write_text('{"format": 99}')
    with pytest.raises(VolpartsError, match="format 99"):
        volparts.load(folder)


def test_the_wrong_cues_or_backbone_are_an_error(folder, tiny_backbone):
    with pytest.raises(VolpartsError, match="trained with cues=classic"):
        volparts.load(folder, cues="learned")
    with pytest.raises(VolpartsError, match="not the one that the cue network was trained on"):
        volparts.load(backbone=tiny_backbone)


def test_the_shipped_weights_stay_small():
    assert sum(path.stat().st_size for path in CHECKPOINTS.rglob("*")) < 38_000_000
