"""What the paper leaves out: its three failures, abstraction, small and hidden objects, and picking one out."""

from dataclasses import replace

import numpy as np
import pytest
import skimage.data
import torch
from staging import CAMERA, from_cues, from_true_faces, overlap, perfect_cues, posed, stage, two_touching_boxes

from volparts import Camera, VolpartsError
from volparts.data.synthetic.objects import ROD, solid, turn, vector
from volparts.experiments.evaluation import true_faces
from volparts.experiments.evaluation.matching import box_iou, projected_box
from volparts.experiments.training.crf.calibration import fit_rescoring
from volparts.fitting.rescoring import Rivals, Weights, log_probabilities


def volumes(scene):
    return [part.volume for part in scene.parts]


def doubting(checkpoint):
    return replace(checkpoint, settings=replace(checkpoint.settings, threshold=0.001))


def test_a_cans_top_alone_is_not_read_as_a_ball(frozen):
    """The paper's figure 7a."""
    tuna = posed("cylinder", turn(np.pi / 2 + 1.0, 0, 0), fractions=(0.1,) * 5)
    (part,) = from_true_faces(stage(tuna), doubting(frozen), keep=[1]).parts
    assert part.volume in ("cylinder", "tapered_cylinder")
    assert dict(part.runners_up).get("ellipsoid", 0) < 0.05 * part.probability


def test_a_pan_whose_thin_side_was_missed_gives_one_part_of_its_size(frozen):
    """Figure 7b: the regions join the side to the opening."""
    pan = posed("cylinder", turn(np.pi / 2 + 0.9, 0, 0), fractions=(0,) * 5)
    scene = stage(pan)
    cues = perfect_cues(scene)
    cues = replace(cues, superpixels=(cues.superpixels > 0).astype(int), crease=cues.crease / 4)
    (part,) = from_cues(scene, cues, doubting(frozen)).scene.parts
    assert part.volume in ("cylinder", "tapered_cylinder")
    assert box_iou(projected_box(pan[0], part.solid, CAMERA), projected_box(*pan, CAMERA)) > 0.85


def test_a_face_split_in_two_is_still_one_face_of_one_box(frozen):
    """Figure 7c: a line across the top offers its halves as faces."""
    scene = stage(posed("cuboid"))
    cues, top, left = perfect_cues(scene), true_faces(scene.parts).masks[2].numpy(), np.arange(256) < 128
    line = top & (np.abs(np.arange(256) - 127.5) < 1)
    crease = np.maximum(cues.crease, line / np.float32(2))
    cues = replace(cues, superpixels=cues.superpixels + 50 * (top & left), crease=crease)
    stages = from_cues(scene, cues, frozen)
    assert any(np.array_equal(mask, top & left) for mask in stages.crops[0].cycles.masks)
    assert volumes(stages.scene) == ["cuboid"]
    assert overlap(stages.scene.parts[0], posed("cuboid")) > 0.85


def test_a_mugs_handle_does_not_spoil_its_cylinder(model):
    mug = posed("cylinder", turn(np.pi / 2 + 0.4, 0, 0), fractions=(0.55,) * 5)
    width, _, height = mug[1].size.tolist()
    handle = solid(vector(0.06, 0.09, height), vector(width / 2 + 0.22, 0, 0), turn(0, 0, np.pi), bend=3.4)
    (part,) = model(stage(mug, extras=[(ROD, handle)]).image, camera=CAMERA).named().parts
    assert part.volume == "cylinder"
    assert overlap(part, mug) > 0.8


def test_a_box_with_a_lens_and_a_knob_is_one_cuboid(model):
    depth, height = posed("cuboid")[1].size[1:].tolist()
    lens = solid(vector(0.2, 0.2, 0.12), vector(0.12, -depth / 2, 0), turn(np.pi / 2, 0, 0))
    knob = solid(vector(0.1, 0.1, 0.06), vector(-0.1, 0, height / 2))
    assert volumes(model(stage(posed("cuboid"), extras=[(ROD, lens), (ROD, knob)]).image, camera=CAMERA)) == ["cuboid"]


def test_a_page_of_text_is_nothing(model):
    assert model(skimage.data.page()).parts == []


def test_objects_of_80_pixels_in_a_large_photo_are_found(model):
    camera = Camera.from_fov(50, (1920, 1080))
    objects = [posed("cuboid", at=(-6, 2, 22)), posed("cylinder", at=(5, -1, 22)), posed("ellipsoid", at=(1, 3, 16))]
    scene = stage(*objects, camera=camera)
    assert all(np.ptp(np.argwhere(part.visible), axis=0).max() < 95 for part in scene.parts)
    assert sorted(volumes(model(scene.image, camera=camera))) == ["cuboid", "cylinder", "ellipsoid"]


def test_a_partly_hidden_ball_is_completed_behind_its_occluder(frozen):
    ball = posed("ellipsoid", at=(0.1, 0, 2.6), fractions=(0.5,) * 5)
    scene = stage(ball, posed("cuboid", at=(-0.3, 0, 1.9)))
    assert scene.parts[0].visible.sum() < 0.5 * (scene.parts[0].surfaces >= 0).sum()  # so it need not be probable
    (part,) = (part for part in from_true_faces(scene, doubting(frozen)).parts if part.volume == "ellipsoid")
    assert overlap(part, ball) > 0.8


@pytest.mark.parametrize("kind", ["box", "point", "mask"])
@pytest.mark.parametrize("which", [0, 1])
def test_a_box_point_or_mask_picks_out_one_object(model, kind, which):
    scene = stage(*two_touching_boxes())
    mask = scene.parts[which].visible
    pixels = np.argwhere(mask)[:, ::-1]
    given = {"box": [*pixels.min(0), *pixels.max(0)], "point": np.median(pixels, 0), "mask": mask}[kind]
    (part,) = model(scene.image, camera=CAMERA, **{kind: given}).parts
    assert overlap(part, two_touching_boxes()[which]) > 0.5


def test_a_detection_is_reported_when_its_names_together_pass_the_threshold(frozen):
    """From the side and a little above, a slight taper could be perspective."""
    volume, cup = posed("tapered_cylinder", turn(np.pi / 2 + 0.2, 0, 0))
    staged = stage((volume, cup._replace(taper=torch.tensor(0.1))))
    cues = perfect_cues(staged)
    cues.tapered[:] = 0.5  # the cues are unsure of the taper
    (part,) = from_cues(staged, cues, doubting(frozen)).scene.parts
    assert part.probability + 0.02 < part.presence
    for threshold, count in [(part.presence - 0.01, 1), (min(part.presence + 0.001, 1), 0)]:
        strict = replace(frozen, settings=replace(frozen.settings, threshold=threshold))
        assert volumes(from_cues(staged, cues, strict).scene) == [part.volume] * count


@pytest.mark.parametrize("kind", ["box", "point", "mask"])
def test_what_is_pointed_out_gets_a_fit_however_improbable(model, kind):
    mask = np.zeros((256, 256), bool)
    mask[4:40, 4:40] = True
    given = {"box": (4, 4, 39, 39), "point": (20, 20), "mask": mask}[kind]
    (part,) = model(stage(posed("cuboid")).image, **{kind: given}).parts
    assert 0 < part.probability <= part.presence < 0.1
    assert kind == "point" or (CAMERA.project(part.solid.translation) < 50).all()


@pytest.mark.parametrize("only", [{}, {"point": (128, 128)}])
def test_volume_fixes_the_name_and_leaves_the_probability_honest(model, only):
    (part,) = model(stage(posed("cuboid")).image, CAMERA, volume="cylinder", **only).parts
    assert (part.volume, part.runners_up[0].volume) == ("cylinder", "cuboid")
    assert part.probability < 0.05 < 0.9 < part.presence and overlap(part, posed("cuboid")) > 0.4


def test_bad_prompts_are_refused(model):
    image = stage(posed("cuboid")).image
    with pytest.raises(VolpartsError, match=r"the mask is \(9, 9\)"):
        model(image, mask=np.ones((9, 9)))
    with pytest.raises(VolpartsError, match="only one"):
        model(image, point=(5, 5), box=(1, 1, 9, 9))


def test_seen_end_on_a_cylinder_may_be_tapered_and_says_so(frozen):
    (part,) = from_true_faces(stage(posed("cylinder", turn(0.05, 0, 0))), doubting(frozen)).parts
    assert {part.volume, part.runners_up[0].volume} == {"cylinder", "tapered_cylinder"}
    assert 0.1 < part.runners_up[0].probability <= part.probability
    assert part.probability + sum(reading.probability for reading in part.runners_up) <= 1


def rivals(probabilities, costs):
    """Of one detection, on different faces."""
    count = len(costs)
    columns = [True] * count, probabilities, costs, [2000.0] * count, [0.2] * count, range(count), [False] * count
    return Rivals(*(torch.tensor([column]) for column in columns))


def rescored(detection, weights):
    return log_probabilities(detection.features(), detection.valid, torch.tensor(weights))[0].exp()


def test_uncorrected_weights_give_the_crfs_probabilities():
    torch.testing.assert_close(rescored(rivals([0.6, 0.3], [20.0, 5.0]), Weights()), torch.tensor([0.6, 0.3, 0.1]))


def test_calibration_corrects_overconfidence():
    sure = rivals([0.99], [10.0])
    records = [{"0": torch.cat([sure.features()[0], torch.tensor([[index < 140]])], 1)} for index in range(200)]
    assert rescored(sure, fit_rescoring(records))[0] == pytest.approx(0.7, abs=0.02)
