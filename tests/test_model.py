"""The model as a torch module: batches, modes, weights and wrong tensors."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image
from staging import BOX_AND_BALL, CAMERA, as_tensor, posed, stage, two_touching_boxes
from transformers import Dinov2Model

import volparts
from volparts import Camera, VolpartsError
from volparts.cues import View
from volparts.cues.backbone import MEAN, SPREAD, TOKEN_STEP, Backbone, locate_backbone

K = torch.tensor(CAMERA.K).float()


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    """In bfloat16 the order of a sum shows, and that order depends on the batch."""
    monkeypatch.setattr("volparts.common.devices.has_fast_bfloat16", lambda device: False)


@pytest.fixture(scope="module")
def images():
    return torch.cat([as_tensor(stage(*BOX_AND_BALL), stage(posed("cylinder"))), torch.full((1, 3, 256, 256), 0.8)])


@pytest.fixture(scope="module")
def mixed():
    """Photos of different sizes, so that a batch pads them."""
    sizes = (256, 256), (320, 240), (240, 320), (400, 200)
    objects = two_touching_boxes(), [posed("cylinder")], [posed("tapered_cylinder")], [posed("cuboid", at=(0, 0, 4))]
    return [stage(*shown, camera=Camera.from_fov(45, size)) for shown, size in zip(objects, sizes, strict=True)]


def share_one_canvas(monkeypatch):
    for name in ("PADDING", "PASS_CELLS"):
        monkeypatch.setattr(f"volparts.cues.learned.{name}", 10**6)


def test_the_backbone_gives_the_tokens_of_hugging_faces_dinov2(model):
    images, reference = torch.rand(2, 3, 96, 144), Dinov2Model.from_pretrained(locate_backbone())
    pixels = torch.nn.functional.interpolate(images, (84, 126), mode="bilinear")
    pixels = (pixels - torch.tensor(MEAN)[:, None, None]) / torch.tensor(SPREAD)[:, None, None]
    with torch.no_grad():
        layers = torch.stack(reference(pixels, output_hidden_states=True).hidden_states[3::3], 2)[:, 1:]
    expected = (torch.nn.functional.layer_norm(layers, [384]).flatten(2) / TOKEN_STEP).clamp(-127, 127)
    torch.testing.assert_close(Backbone(locate_backbone())(images).flatten(1, 2), expected, atol=0.05, rtol=0)


@torch.no_grad()
def test_padding_does_not_change_a_pictures_cues(model, mixed, monkeypatch):
    share_one_canvas(monkeypatch)
    views = [
        View(scene.image[:h, :w], Camera.default((w, h)))
        for scene, (w, h) in zip(mixed, [(256, 96), (160, 240), (16, 320), (400, 192)], strict=True)
    ]
    for view, together in zip(views, model.front_end(views), strict=True):
        torch.testing.assert_close(together.maps(), model.front_end([view])[0].maps(), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 0, 0, 2, 1, 1, 3]])
def test_a_photos_result_does_not_depend_on_its_batch(model, mixed, monkeypatch, order):
    alone = [model(scene.image, scene.camera) for scene in mixed]
    share_one_canvas(monkeypatch)
    monkeypatch.setattr(model, "_batch", 8)
    for index, scene in zip(
        order, model([mixed[i].image for i in order], [mixed[i].camera for i in order]), strict=True
    ):
        assert [part.volume for part in scene.parts] == [part.volume for part in alone[index].parts] != []
        for part, expected in zip(scene.parts, alone[index].parts, strict=True):
            assert part.probability == pytest.approx(expected.probability, abs=0.005)
            for name in ("size", "rotation", "translation"):
                np.testing.assert_allclose(getattr(part, name), getattr(expected, name), atol=0.005)


def test_predict_pads_and_agrees_with_the_scenes(model, images):
    out = model.predict(images, K.expand(3, 3, 3))
    assert out.valid.tolist() == [[True, True], [True, False], [False, False]]
    assert out.rotation.shape == (3, 2, 3, 3) and out.log_partition.shape == (3,) and out.size.requires_grad
    assert out.probability[0, 0] >= out.probability[0, 1] and not out.size[~out.valid].any()
    scenes = model([image.permute(1, 2, 0).numpy() for image in images], CAMERA)
    parts = [part for scene in scenes for part in scene.parts]
    assert [model.volumes[number] for number in out.volume[out.valid]] == [part.volume for part in parts]
    np.testing.assert_allclose(out.size[out.valid].detach().mean(1), [part.size.mean() for part in parts], atol=0.005)


def test_a_batch_in_which_nothing_is_found_has_no_columns_and_a_gradient_of_0(model):
    blank = torch.ones(1, 3, 64, 64, requires_grad=True)
    out = model.predict(blank)
    assert not torch.autograd.grad(out.size.sum(), blank)[0].any()
    assert out.size.shape == (1, 0, 3) and out.log_partition.tolist() == pytest.approx([0], abs=0.1)


@contextmanager
def tf32():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


MODES = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "tf32": tf32,
}


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_modes_do_not_change_the_answer(model, images, mode):
    expected = model.predict(images[:2], K)
    with MODES[mode]():
        found = model.predict(images[:2].clone(), K.clone())
    assert found.size.requires_grad == (mode in ("autocast", "tf32"))
    torch.testing.assert_close(found[:-1], expected[:-1], atol=1e-3, rtol=0)


def test_inputs_are_left_as_they_were_and_training_mode_changes_nothing(model, images):
    given, training = images[:2].clone(), copy.deepcopy(model).train()
    torch.testing.assert_close(training.predict(given, K)[:-1], model.predict(images[:2], K)[:-1])
    assert torch.equal(given, images[:2])
    torch.testing.assert_close(training.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_changed_weights_are_saved_and_pass_through_a_state_dict(model, images, tmp_path):
    changed = copy.deepcopy(model)
    trainable = {name.split(".")[0] for name, weight in changed.named_parameters() if weight.requires_grad}
    assert trainable == {"front_end", "potentials"}
    with torch.no_grad():
        changed.potentials.selection_penalty += 1
        changed.front_end.decoder.trunk[0].matrix.mul_(0.5)
    changed.save(tmp_path / "mine")
    fresh = volparts.load()
    fresh.load_state_dict(changed.state_dict())
    before, after, *copies = (
        m.predict(images[1:2]).log_partition for m in (model, changed, fresh, volparts.load(tmp_path / "mine"))
    )
    assert (before - after).abs() > 1
    torch.testing.assert_close(copies, [after, after], atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("images", "K", "cause"),
    [
        (torch.zeros(1, 3, 32, 32).byte(), None, "float tensor"),
        (torch.zeros(3, 32, 32), None, r"\[B, 3, H, W\]"),
        (torch.full((1, 3, 32, 32), 255.0), None, "0..1"),
        (torch.full((1, 3, 32, 32), torch.nan), None, "0..1"),
        (torch.zeros(1, 3, 32, 32), torch.ones(2, 3, 3), "K must have the shape"),
        (torch.zeros(1, 3, 32, 32), torch.eye(3), "in pixels"),
    ],
)
def test_wrong_tensors_are_refused(model, images, K, cause):
    with pytest.raises(VolpartsError, match=cause):
        model.predict(images, K)


def test_the_choices_of_other_images_and_weights_of_another_precision_are_refused(model, images):
    with pytest.raises(VolpartsError, match=r"made for images of \[1, 3, 256, 256\]"):
        model.predict(images, None, model.predict(images[:1]).choices)
    with pytest.raises(VolpartsError, match="must stay float32"):
        copy.deepcopy(model).half().predict(images)


def test_threads_change_nothing(model, tmp_path, monkeypatch):
    paths = [tmp_path / f"{name}.png" for name in ("cuboid", "cylinder", "ellipsoid")]
    for path in paths:
        Image.fromarray(stage(posed(path.stem)).image).save(path)
    found = []
    for threads in (1, 3):
        monkeypatch.setattr("torch.get_num_threads", lambda threads=threads: threads)
        found.append([[part.size.tolist() for part in scene.parts] for scene in model(paths)])
    assert all(found[0]) and found[0] == found[1]
