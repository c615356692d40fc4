"""Another device must give what the CPU gives."""

import contextlib
import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import is_dataclass, replace
from pathlib import Path

import pytest
import torch
from second_device import second_device, waits
from staging import PAPER, as_tensor, cues_of_a_ball, from_true_faces, posed, stage, surface_shares, two_touching_boxes

import volparts
from volparts.asv import build_spaces
from volparts.common.devices import torch_defaults
from volparts.common.host import in_threads
from volparts.common.tensors import moved, to_numpy
from volparts.cues import ClassicCues
from volparts.experiments.evaluation import volume_iou
from volparts.geometry.rendering import choose_renderer, rasterizer
from volparts.io.checkpoints import load_labeller
from volparts.io.photos import open_photo
from volparts.model import Model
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


def test_the_tensor_stages_give_the_same_parts(frozen, device):
    moved = on_device(frozen, device)
    for objects in (two_touching_boxes(), [posed("bent_ellipsoid")], [posed("tapered_cylinder")]):
        assert_same_parts(from_true_faces(stage(*objects), moved), from_true_faces(stage(*objects), frozen))


def test_spaces_are_built_on_the_device(device):
    renderer = rasterizer(choose_renderer("auto" if device.type == "cuda" else "torch", device))
    vocabulary, spaces = {"cuboid": PAPER["cuboid"]}, []
    for own in (torch.device("cpu"), device):
        sweeps = {"cuboid": sweep_volume(PAPER["cuboid"], 64, renderer, own)}
        spaces.append(build_spaces(vocabulary, sweeps, 16, 4, 50)[1][2][0])
    assert spaces[1].coordinates.device.type == device.type
    torch.testing.assert_close(spaces[1].mean.cpu(), spaces[0].mean, atol=0.01, rtol=0)


def test_the_whole_model_gives_the_same_parts_from_pixels(model, device):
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


def test_a_stored_curvature_network_gives_the_same_surface_labels(device):
    here, there = (load_labeller(Path(__file__).parent / "stored/labeller-3") for _ in range(2))
    there.to(device).describer.network.to(device)
    view, cues = cues_of_a_ball()
    found = surface_shares(there, view, replace(cues, tokens=cues.tokens.to(device)))
    assert found == pytest.approx(surface_shares(here, view, cues), abs=0.01)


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


def test_a_batch_seldom_waits_for_the_device(model):
    images = [stage(*objects).image for objects in (two_touching_boxes(), [posed("cylinder")], [posed("ellipsoid")])]
    with second_device() as device:
        moved = copy.deepcopy(model).to(device)
        moved(images)
        waits.clear()
        moved(images)
    assert 0 < waits.total() <= 60, waits


def test_an_analysis_holds_nothing_on_the_device(model):
    def check(value):
        assert not torch.is_tensor(value) or value.is_cpu
        for inner in value if isinstance(value, tuple | list) else vars(value).values() if is_dataclass(value) else ():
            check(inner)

    with second_device() as device:
        check(copy.deepcopy(model).to(device).analyse([open_photo(stage(posed("cuboid")).image)]))


def test_a_thread_that_finishes_does_not_bring_tf32_back_under_another():
    entered, done = threading.Event(), threading.Event()

    def brief():
        with torch_defaults():
            entered.set()
            assert done.wait(60)

    torch.set_float32_matmul_precision("medium")
    try:
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(brief)
            assert entered.wait(60)
            with torch_defaults():
                done.set()
                other.result(60)
                assert torch.backends.cuda.matmul.fp32_precision == "ieee"
                assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert torch.backends.cuda.matmul.fp32_precision == "tf32" and torch.backends.cuda.cudnn_sdp_enabled()
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_pools_threads_start_no_teams_of_their_own(monkeypatch):
    monkeypatch.setattr("volparts.common.host.allowed_cores", lambda: 5)
    before = torch.get_num_threads()
    torch.set_num_threads(5)
    try:
        assert set(in_threads(lambda _: torch.get_num_threads(), range(20))) == {1}
        assert torch.get_num_threads() == 5
    finally:
        torch.set_num_threads(before)
