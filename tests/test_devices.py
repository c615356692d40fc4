"""Another device must give what the CPU gives."""

import contextlib
import copy
import pickle

import pytest
import torch
from second_device import second_device
from staging import PAPER, as_tensor, cues_of_a_ball, from_true_faces, posed, stage, two_touching_boxes

import volparts
from volparts.asv import build_spaces
from volparts.common.tensors import moved, to_numpy
from volparts.cues import ClassicCues
from volparts.experiments.evaluation import volume_iou
from volparts.geometry.rendering import choose_renderer, rasterizer
from volparts.model import Model
from volparts.surfaces import with_surfaces
from volparts.vocabulary import sweep_volume

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    with second_device() if request.param == "simulated" else contextlib.nullcontext(torch.device("cuda")) as own:
        yield own


def on_device(checkpoint, device):
    return Model(copy.deepcopy(checkpoint), ClassicCues()).to(device).checkpoint


def assert_same_parts(scene, expected):
    assert sorted(part.volume for part in scene.parts) == sorted(part.volume for part in expected.parts) != []
    for part in scene.parts:
        assert (
            max(volume_iou(PAPER[part.volume], part.solid, PAPER[own.volume], own.solid) for own in expected.parts)
            > 0.9
        )


def test_the_tensor_stages_give_the_same_parts(shipped, device):
    moved = on_device(shipped, device)
    for objects in (two_touching_boxes(), [posed("bent_ellipsoid")], [posed("tapered_cylinder")]):
        assert_same_parts(from_true_faces(stage(*objects), moved), from_true_faces(stage(*objects), shipped))


def test_spaces_are_built_on_the_device(device):
    renderer = rasterizer(choose_renderer("auto" if device.type == "cuda" else "torch", device))
    vocabulary, spaces = {"cuboid": PAPER["cuboid"]}, []
    for own in (torch.device("cpu"), device):
        sweeps = {"cuboid": sweep_volume(PAPER["cuboid"], 64, renderer, own)}
        spaces.append(build_spaces(vocabulary, sweeps, 16, 4, 50)[1][2][0])
    assert spaces[1].coordinates.device.type == device.type
    torch.testing.assert_close(spaces[1].mean.cpu(), spaces[0].mean, atol=0.01, rtol=0)


def test_the_whole_model_gives_the_same_parts_from_pixels(model, device, monkeypatch):
    if device.type != "cuda":  # autocast does not know the simulated device
        monkeypatch.setattr("torch.is_autocast_enabled", lambda kind: False)
        for module in ("backbone", "learned"):
            monkeypatch.setattr(f"volparts.cues.{module}.mixed_precision", contextlib.nullcontext)
    scenes = [stage(*two_touching_boxes()), stage(posed("cylinder"), camera=volparts.Camera.from_fov(45, (256, 240)))]
    images, cpu = [scene.image for scene in scenes], volparts.load(device="cpu")
    moved = copy.deepcopy(cpu).to(device)
    for pair in zip(moved(images), cpu(images), strict=True):
        assert_same_parts(*pair)
    pixels = as_tensor(scenes[0]).requires_grad_()
    out = moved.predict(pixels, torch.tensor(scenes[0].camera.K))
    assert out.size.device.type == device.type
    (out.size.sum() + out.log_partition.sum()).backward()
    assert pixels.grad.isfinite().all() and pixels.grad.any()


def test_a_model_that_has_run_can_be_sent_to_a_worker_process(model):
    image = stage(posed("cuboid")).image
    expected = model(image)
    assert_same_parts(pickle.loads(pickle.dumps(model))(image), expected)


def test_the_curvature_network_gives_the_same_surface_labels(shipped, device, monkeypatch):
    if device.type != "cuda":  # autocast does not know the simulated device
        monkeypatch.setattr("volparts.surfaces.relief.mixed_precision", contextlib.nullcontext)
    view, cues = cues_of_a_ball()
    cues, moved = cues._replace(tokens=cues.tokens.repeat(1, 1, 192)), on_device(shipped, device)
    assert moved.surfaces.describer.network.head.weight.device.type == device.type
    found, expected = (with_surfaces(view, cues, own.surfaces).surfaces for own in (moved, shipped))
    assert (found - expected).abs().mean() < 0.01


def test_tensors_of_any_type_and_layout_come_to_the_host_together(device):
    tensors = (
        torch.rand(3) > 0.5,
        torch.rand(4, 5).T,
        torch.arange(6)[::2],
        torch.rand(2, 0),
        torch.randn((), dtype=torch.cfloat),
    )
    for array, tensor in zip(to_numpy(moved(tensors, device)), tensors, strict=True):
        assert array.dtype == tensor.numpy().dtype and array.shape == tensor.shape and (array == tensor.numpy()).all()
