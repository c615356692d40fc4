import copy
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from staging import (
    PAPER,
    crf_of,
    faces_from,
    frozen_checkpoint,
    perfect_cues,
    posed,
    stage,
    two_touching_boxes,
    well_seen,
)

from volparts.crf import Circuit, Features, Labelings, compile_circuit
from volparts.crf.features import TABLES
from volparts.cues import CueBatch
from volparts.experiments.evaluation import true_faces
from volparts.experiments.training.crf.truth import match_truth
from volparts.geometry import Cameras
from volparts.naming import read_features

LABELS = 2


def random_graph(seed, faces=7):
    torch.manual_seed(seed)
    conflicts = (torch.rand(faces, faces) < torch.rand(1) * 0.5).triu(1)
    conflicts = conflicts | conflicts.T | torch.eye(faces, dtype=torch.bool)
    larger = [list(group) for order in (2, 3) for group in itertools.combinations(range(faces), order)]
    groups = [[face] for face in range(faces)]
    groups += [group for group in larger if conflicts[group][:, group].sum() == len(group) and torch.rand(1) < 0.3]
    return groups, conflicts, 2 * torch.randn(len(groups), LABELS, dtype=torch.double)


def brute_force(groups, conflicts, scores, allowed=None):
    """Every consistent labeling with its score, by trying each subset of groups."""
    subsets = [[]]
    for index in range(len(groups)) if allowed is None else allowed:
        subsets += [
            [*s, index] for s in subsets if not any(conflicts[groups[index]][:, groups[other]].any() for other in s)
        ]
    labelings = [
        list(zip(subset, labels, strict=True))
        for subset in subsets
        for labels in itertools.product(range(LABELS), repeat=len(subset))
    ]
    table = scores.tolist()
    return labelings, torch.tensor(
        [sum(table[g][i] for g, i in labeling) for labeling in labelings], dtype=torch.double
    )


def compiled(groups, conflicts, budget=10**6):
    return compile_circuit(groups, conflicts, -torch.arange(len(groups)).float(), budget)


@pytest.mark.parametrize("seed", range(15))
def test_inference_equals_brute_force(seed):
    groups, conflicts, scores = random_graph(seed)
    labelings, totals = brute_force(groups, conflicts, scores)
    marginals = torch.zeros_like(scores).numpy()
    for labeling, probability in zip(labelings, totals.softmax(0).tolist(), strict=True):
        for candidate in labeling:
            marginals[candidate] += probability

    field = Labelings(compiled(groups, conflicts), scores)
    torch.testing.assert_close(field.log_partition()[0], totals.logsumexp(0))
    torch.testing.assert_close(field.marginals(), torch.from_numpy(marginals))
    assert list(map(tuple, field.best().nonzero().tolist())) == labelings[totals.argmax()]


def test_a_batch_equals_its_graphs_alone():
    fields = [
        Labelings(compiled(groups, conflicts), scores) for groups, conflicts, scores in map(random_graph, range(4))
    ]
    batch = Labelings(Circuit.cat([field.circuit for field in fields]), torch.cat([field.scores for field in fields]))
    torch.testing.assert_close(batch.log_partition(), torch.cat([field.log_partition() for field in fields]))
    torch.testing.assert_close(batch.marginals(), torch.cat([field.marginals() for field in fields]))


def test_past_the_budget_the_weakest_groups_go_and_the_rest_is_exact():
    groups, conflicts, scores = random_graph(3, faces=8)
    circuit = compiled(groups, conflicts, budget=len(compiled(groups, conflicts).terms) // 2)
    kept = circuit.kept.nonzero()[0].tolist()
    assert circuit.kept[0] and not circuit.kept[-1]
    expected = brute_force(groups, conflicts, scores, kept)[1].logsumexp(0)
    torch.testing.assert_close(Labelings(circuit, scores).log_partition()[0], expected)


def test_separate_objects_cost_linearly():
    groups, conflicts, _ = random_graph(1)
    many = [[face + 7 * copy for face in group] for copy in range(10) for group in groups]
    assert (
        len(compiled(many, torch.block_diag(*[conflicts] * 10)).terms)
        <= 10 * len(compiled(groups, conflicts).terms) + 10
    )


def test_the_likelihood_sums_over_duplicates_and_leaves_borderline_parts_free():
    conflicts = torch.block_diag(torch.ones(2, 2), torch.eye(2)).bool()
    groups, scores = [[0], [1], [2], [3]], torch.randn(4, LABELS, dtype=torch.double)
    explains = torch.tensor([[0, -1], [-1, 0], [1, -1], [-1, -1]])
    labelings, totals = brute_force(groups, conflicts, scores)
    right = [[int(explains[c]) for c in labeling] in ([0], [0, 1]) for labeling in labelings]
    found = Labelings(compiled(groups, conflicts), scores).log_likelihood(explains, torch.tensor([False, True]))
    torch.testing.assert_close(found, totals.softmax(0)[right].sum().log())


def test_a_box_has_three_faces_three_relations_and_one_triple(frozen):
    (graph,) = crf_of(frozen, stage(posed("cuboid")))[1]
    assert graph.members() == [[0], [1], [2], *graph.groups[1].tolist(), [0, 1, 2]]
    assert sorted(graph.groups[1].tolist()) == [[0, 1], [0, 2], [1, 2]]
    assert np.array_equal(graph.conflicts, np.eye(3))


def test_overlapping_hypotheses_compete(frozen):
    scene = stage(posed("cuboid"))
    masks = true_faces(scene.parts).masks
    (graph,) = crf_of(frozen, scene, faces=faces_from(frozen, torch.cat([masks, masks[:1] | masks[1:2]])))[1]
    assert graph.conflicts[3].tolist() == [True, True, False, True]


def test_batched_features_and_potentials_equal_single_ones(frozen):
    scenes = [stage(*objects) for objects in (two_touching_boxes(), [posed("cylinder")], [posed("cuboid")])]
    # Ideal faces lie almost on entries of the spaces, where the log of a distance would magnify its rounding.
    masks = [true_faces(scene.parts).masks.numpy() for scene in scenes]
    # No face is left with a symmetry, which would leave rounding to choose between two nearest entries.
    rows, columns = np.indices((256, 256))
    notches = (rows + 2 * columns) % 37 < 6
    masks = [own & ~notches | ndimage.binary_erosion(own, np.ones((1, 7, 7))) for own in masks]
    singles = [
        crf_of(frozen, scene, faces=faces_from(frozen, own))[2] for scene, own in zip(scenes, masks, strict=True)
    ]
    alone = torch.cat([*map(frozen.potentials, singles)])
    for features in (Features.cat(singles), crf_of(frozen, *scenes, faces=faces_from(frozen, *masks))[2]):
        torch.testing.assert_close(frozen.potentials(features), alone, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", PAPER)
def test_log_Z_the_marginals_and_the_likelihood_have_exact_gradients_in_K_and_the_contours(frozen, name):
    scene = stage(well_seen(name))
    faces, (graph,), _ = crf_of(frozen, scene)
    truth = match_truth(scene.parts, faces.of_picture[0], graph, frozen.aspects.labels)
    double = copy.deepcopy(frozen)
    torch.nn.ModuleList([double.potentials, *double.aspects.spaces]).double()
    cues = CueBatch.of([perfect_cues(scene)], torch.device("cpu"))
    packed = {step: replace(maps, pieces=[maps.values.double()]) for step, maps in cues.packed.items()}
    cues = replace(cues, packed=packed)
    faces = faces._replace(cycles=faces.cycles.cdouble(), interiors=faces.interiors.cdouble())
    contours = faces.contours + 0.4 * torch.randn_like(faces.cycles)
    bumps = torch.randn(3, *contours.shape, dtype=torch.cdouble)

    def beliefs(steps):
        K = torch.from_numpy(scene.camera.K).index_put(
            (torch.tensor([0, 1, 0, 1]), torch.tensor([0, 1, 2, 2])), 10 * steps[:4], True
        )
        moved = faces._replace(contours=contours + (steps[4:, None, None] * bumps).sum(0))
        features = read_features(
            moved, [graph], cues, Cameras(K[None], [scene.camera]), double.aspects, double.settings
        )[1]
        # Softened, because the gradient of a near-certain likelihood is too small to test anything.
        labelings = Labelings(graph.circuit, double.potentials(features) / 10)
        log_partition, marginals = labelings.log_partition_and_marginals()
        return torch.stack(
            [log_partition[0], marginals.max(), labelings.log_likelihood(truth.explains, truth.optional)]
        )

    steps = torch.zeros(7, dtype=torch.double, requires_grad=True)
    assert (torch.autograd.functional.jacobian(beliefs, steps)[0].abs() > 1e-6).all()
    assert torch.autograd.gradcheck(beliefs, steps, atol=1e-6)


def test_a_new_feature_leaves_stored_potentials_as_they_were(frozen, monkeypatch):
    features = crf_of(frozen, stage(posed("cuboid")))[2]
    monkeypatch.setitem(TABLES, "face", {"new": "regions"} | TABLES["face"])
    wider = torch.nn.functional.pad(features.singles.features, (1, 0), value=5)
    reloaded = frozen_checkpoint().potentials
    found = reloaded(features._replace(singles=features.singles._replace(features=wider)))
    torch.testing.assert_close(found, frozen.potentials(features))


@pytest.mark.parametrize(("switch", "counts"), [("triples", [3, 3, 0]), ("pairs", [3, 0, 0])])
def test_cliques_can_be_switched_off(frozen, switch, counts):
    smaller = replace(frozen, settings=replace(frozen.settings, **{switch: False}))
    assert [len(groups) for groups in crf_of(smaller, stage(posed("cuboid")))[1][0].groups] == counts
