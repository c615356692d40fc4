import itertools

import pytest
import torch
from staging import posed

from volparts.asv import Spaces, signatures
from volparts.asv.search import Tree
from volparts.asv.signature import normalise, seen_from
from volparts.common.tensors import select
from volparts.data.synthetic.objects import turn
from volparts.geometry import look_at
from volparts.geometry.rendering import rasterizer
from volparts.vocabulary import FaceViews
from volparts.vocabulary.aspects import render_views

SIDE_ON = turn(torch.pi / 2, 0, 0)
CASES = {
    "box": posed("cuboid"),
    "can": posed("cylinder"),
    "ball": posed("ellipsoid", fractions=(0.5,) * 5),
    # In the next two a face's centre lies outside it, and in the last the faces are concentric.
    "banana": posed("bent_ellipsoid", SIDE_ON, fractions=(0, 0, 0, 0, 1)),
    "tuna can": posed("cylinder", turn(torch.pi / 2 + 0.9, 0, 0), fractions=(0.1,) * 5),
    "ring": posed("tapered_cylinder", turn(torch.pi, 0, 0)),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def faces_of(volume, solid):
    sweep = render_views(volume, select(solid, None), rasterizer("torch"))
    return select(select(sweep.faces, sweep.shares > 0), None)


def gap(a, b, T=64):
    """The distance between two configurations' ASVs, over the x axes that a query tries."""
    first, second = normalise(a, T, turns=1)[1], normalise(b, T, turns=360)[1]
    return float((first - second).abs().square().mean((1, 2)).sqrt().min())


@every_case
def test_asvs_ignore_translation_rotation_scale_and_starting_point(case):
    contours = faces_of(*case).contours
    moved = contours.roll(17, -1) * torch.polar(torch.tensor(37.0), torch.tensor(2.1)) + (5 - 3j)
    assert gap(contours, moved) < 0.01


@every_case
def test_asvs_change_little_under_noise(case):
    contours = faces_of(*case).contours
    size = contours.flatten().std()
    for _ in range(20):
        assert gap(contours, contours + 0.003 * size * torch.randn_like(contours)) < 0.015


@pytest.mark.parametrize("name", ["banana", "tuna can", "box"])
def test_asvs_never_jump_as_a_volume_turns(name):
    volume, solid = CASES[name]
    path = [
        faces_of(volume, solid._replace(rotation=turn(a, a / 2, 0) @ solid.rotation)).contours
        for a in torch.linspace(0, 0.3, 31)
    ]
    assert max(gap(a, b) for a, b in itertools.pairwise(path)) < 0.04
    assert gap(path[0], path[-1]) > 0.01


def test_different_shapes_have_different_asvs():
    assert gap(faces_of(*CASES["ball"]).contours, faces_of(*CASES["banana"]).contours) > 0.2


@pytest.mark.parametrize("T", [12, 64])
def test_an_asv_has_unit_length_and_T_points_on_each_face(T):
    vectors = signatures(faces_of(*CASES["box"]), T).vectors
    assert vectors.shape == (1, 3 * T * 2)
    assert vectors.norm() == pytest.approx(1, abs=0.02)


def test_an_object_at_the_pictures_edge_has_the_asv_of_a_centred_one():
    centred = faces_of(*CASES["box"])
    away = look_at(torch.tensor([[0.6, -0.4, 1]])).mT
    aside = FaceViews(seen_from(away, centred.contours), seen_from(away, centred.interior), centred.normals @ away)
    here, there = signatures(centred, 64), signatures(aside, 64)
    assert gap(centred.contours, aside.contours) > 0.04
    assert (here.vectors - there.vectors).norm() < 0.01
    assert (here.normals - there.normals).norm() < 0.01


@pytest.mark.parametrize("k", [1, 3, 8])
@pytest.mark.parametrize("spread", [1e-3, 0.1, 3], ids=["on entries", "near them", "far away"])
def test_the_search_is_exact_in_every_space(k, spread):
    sheets = [(torch.rand(count, 3) @ torch.randn(3, 9)).sin() for count in (3000, 64, 9, 700)]
    queries = torch.stack([own[torch.randint(len(own), (300,))] + spread * torch.randn(300, 9) for own in sheets])
    found = torch.cat(sheets)[Tree.of(sheets).nearest(queries, k)]
    for own, query, neighbours in zip(sheets, queries, found, strict=True):
        expected = torch.cdist(query.double(), own.double()).topk(k, largest=False).values.float()
        torch.testing.assert_close((neighbours - query[:, None]).norm(dim=2) ** 2, expected**2, atol=1e-5, rtol=1e-5)


def test_of_several_queries_the_search_finds_the_one_that_comes_nearest():
    sheets, owner = [(torch.rand(count, 3) @ torch.randn(3, 9)).sin() for count in (3000, 70)], torch.arange(400) // 8
    queries, offsets = torch.randn(2, 400, 9) / 2, torch.rand(2, 400)
    rows, entries = Tree.of(sheets).nearest_to_any(queries, offsets, owner, 50)
    for sheet, query, offset, row, entry in zip(sheets, queries, offsets, rows, entries, strict=True):
        expected = (torch.cdist(query, sheet).amin(1) ** 2 + offset).view(50, 8).amin(1)
        assert owner[row].tolist() == list(range(50))
        found = (torch.cat(sheets)[entry] - query[row]).square().sum(1) + offset[row]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_space_of_too_few_entries_repeats_its_own():
    found = Tree.of([torch.randn(200, 4), torch.randn(2, 4)]).nearest(torch.randn(2, 5, 4), 4)
    assert set(found[1].flatten().tolist()) == {200, 201}


def test_faces_lie_nearest_to_their_own_labels_space(frozen):
    match = frozen.aspects.spaces[1].match(signatures(faces_of(*CASES["can"]), frozen.settings.T))
    best = int(match.distance.argmin())
    assert frozen.aspects.labels.of_order(2)[best].volume == "cylinder"
    assert match.distance_set[best].shape == (1, 2, 64)
    assert match.distance_set[best].square().mean().sqrt() == pytest.approx(float(match.distance[best]), rel=1e-3)


def test_what_lies_outside_the_pca_subspace_counts(frozen):
    space, query = frozen.aspects.spaces[2][0], signatures(faces_of(*CASES["box"]), frozen.settings.T)
    junk = torch.randn(len(space.mean))
    junk -= space.basis @ (junk @ space.basis)
    vector = space.mean + space.basis @ space.coordinates[0] + 0.5 * junk / junk.norm()
    match = Spaces([space]).match(query._replace(vectors=vector[None]))
    assert match.distance.item() == pytest.approx(0.5, abs=0.01)
    assert match.misfit[0, 0, 0] >= 0.499
