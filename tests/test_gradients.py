"""The gradients of `model.predict`, against finite differences with the discrete choices held."""

import copy
from dataclasses import replace
from itertools import product

import pytest
import torch
from staging import CAMERA, PAPER, as_tensor, stage, well_seen

POSE, BELIEFS = ("size", "rotation", "translation"), ("probability", "log_partition")
LENGTHS = {"pixels": 0.005, "decoder": 1e-3, "potentials": 1e-2}  # of a step, over all its entries


@pytest.fixture(scope="module")
def precise(model):
    """Without bfloat16, and with softened scores: rounding, or near-certainty, would drown a finite difference."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("volparts.common.devices.has_fast_bfloat16", lambda device: False)
        copied = copy.deepcopy(model).cpu()
        copied.checkpoint.settings = replace(copied.checkpoint.settings, largest_side=0, side=160, threshold=0.3)
        copied.potentials.register_forward_hook(lambda module, features, scores: scores / 3)
        yield copied


class Case:
    def __init__(self, model, name):
        torch.manual_seed(0)
        # The backbone's answer to a perfectly even background is far from linear.
        images = 0.1 + 0.8 * as_tensor(stage(well_seen(name))) + 0.02 * torch.randn(3, 256, 256)
        self.model, self.images = model, images.requires_grad_()
        self.K = torch.tensor(CAMERA.K[None]).float().requires_grad_()
        self.out = model.predict(self.images, self.K)
        assert [model.volumes[number] for number in self.out.volume[0]] == [name]
        weights = {"decoder": model.front_end.decoder, "potentials": model.potentials}
        self.inputs = {"pixels": [self.images], "K": [self.K]} | {k: [*v.parameters()] for k, v in weights.items()}

    def gradient(self, value, kind):
        return torch.autograd.grad(value, self.inputs[kind], retain_graph=True, materialize_grads=True)

    @torch.no_grad()
    def differences(self, kind, step, afresh=False):
        """Half of what each output gains from a step back to a step forward."""
        found, starts = [], [tensor.clone() for tensor in self.inputs[kind]]
        for sign in (1, -1, 0):
            for tensor, start, delta in zip(self.inputs[kind], starts, step, strict=True):
                tensor.data.copy_(start + sign * delta)
            found += [self.model.predict(self.images, self.K, None if afresh else self.out.choices)] if sign else []
        return {name: (getattr(found[0], name) - getattr(found[1], name)) / 2 for name in (*POSE, *BELIEFS, "cost")}

    def ratio(self, name, change, kind, step):
        """Of the change that the gradient predicts to the one that was found, along the latter."""
        along = (getattr(self.out, name) * change).sum() / change.square().sum()
        return dot(self.gradient(along, kind), step)


@pytest.fixture(scope="module", params=PAPER)
def case(precise, request):
    return Case(precise, request.param)


def dot(first, second):
    return float(sum((a * b).sum() for a, b in zip(first, second, strict=True)))


def test_the_same_choices_and_inputs_give_the_same_prediction(case):
    again = case.model.predict(case.images, case.K, case.out.choices)
    torch.testing.assert_close(again[:-1], case.out[:-1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("kind", "tolerance"), [("K", 0.06), ("decoder", 0.15)])
def test_the_gradients_of_sizes_and_poses_equal_finite_differences(case, kind, tolerance):
    step = [torch.tensor([[[0.7, 0, 0.1], [0, 0.8, -0.1], [0, 0, 0]]])]
    step = step if kind == "K" else [1e-3 * weight.detach() * torch.randn_like(weight) for weight in case.inputs[kind]]
    changes = case.differences(kind, step)
    assert [case.ratio(name, changes[name], kind, step) for name in POSE] == pytest.approx([1] * 3, abs=tolerance)


@pytest.mark.parametrize(
    ("kind", "name"),
    [*product(["pixels"], POSE), *product(["pixels", "decoder"], ["cost"]), *product(LENGTHS, BELIEFS)],
)
def test_a_step_along_a_gradient_gains_what_it_predicts(case, kind, name):
    """In most other directions these change by less than their rounding. test_crf.py checks K, in double precision."""
    weights = torch.randn_like(getattr(case.out, name))
    gradient = case.gradient((weights * getattr(case.out, name)).sum(), kind)
    step = [LENGTHS[kind] / dot(gradient, gradient) ** 0.5 * entry for entry in gradient]
    assert float((weights * case.differences(kind, step)[name]).sum()) == pytest.approx(dot(gradient, step), rel=0.12)


def test_the_gradient_in_K_agrees_with_fitting_afresh(case):
    """That finds new correspondences, which the implicit gradient leaves out."""
    step = [torch.tensor([[[25.0, 0, 5], [0, 25, -5], [0, 0, 0]]])]
    changes = case.differences("K", step, afresh=True)
    # One picture barely fixes an ellipsoid's rotation, so a fresh fit may end anywhere. A bent one's tilt is loose too.
    volume = case.model.volumes[case.out.volume[0, 0]]
    for name in POSE[::2] if volume == "ellipsoid" else POSE:
        tolerance = 0.3 if (volume, name) == ("bent_ellipsoid", "rotation") else 0.15
        assert case.ratio(name, changes[name], "K", step) == pytest.approx(1, abs=tolerance), name
