import copy
import itertools
from dataclasses import replace

import pytest
import torch
from staging import perfect_cues, posed, stage, two_touching_boxes

from volparts.asv import Spaces
from volparts.crf import Circuit, Evidence, Labelings, build_graph, compile_circuit, gather_evidence
from volparts.crf.features import Observation
from volparts.crf.layout import CLIQUE_LAYOUTS, LABEL_LAYOUT, OUTLINE_LAYOUT, columns
from volparts.evaluation import true_faces
from volparts.faces import describe
from volparts.pipeline import build_fields
from volparts.training.truth import match_truth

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
    kept = circuit.kept.nonzero()[:, 0].tolist()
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


def true_field(scene, checkpoint):
    faces, cues = describe(true_faces(scene.parts).masks, checkpoint.shapes.detector), perfect_cues(scene)
    return faces, cues, build_fields([(faces, cues, scene.camera)], checkpoint.shapes, checkpoint.settings)[0]


def test_a_box_has_three_faces_three_relations_and_one_triple(shipped):
    graph = true_field(stage(posed("cuboid")), shipped)[2].graph
    assert graph.members() == [[0], [1], [2], *graph.groups[1].tolist(), [0, 1, 2]]
    assert sorted(graph.groups[1].tolist()) == [[0, 1], [0, 2], [1, 2]]
    assert torch.equal(graph.conflicts, torch.eye(3, dtype=torch.bool))


def test_overlapping_hypotheses_compete(shipped):
    scene = stage(posed("cuboid"))
    masks = true_faces(scene.parts).masks
    graph = build_graph(
        describe(torch.cat([masks, masks[:1] | masks[1:2]]), shipped.shapes.detector), perfect_cues(scene)
    )
    assert graph.conflicts[3].tolist() == [True, True, False, True]


def test_batched_potentials_equal_single_ones(shipped):
    graphs = [
        true_field(stage(*objects), shipped)[2].evidence
        for objects in (two_touching_boxes(), [posed("ellipsoid")], [posed("cuboid")])
    ]
    alone = torch.cat([shipped.potentials(evidence) for evidence in graphs])
    torch.testing.assert_close(shipped.potentials(Evidence.cat(graphs)), alone, atol=1e-3, rtol=1e-4)


def test_gradients_reach_the_contour_points(shipped):
    scene = stage(posed("cuboid"))
    faces, cues, field = true_field(scene, shipped)
    truth = match_truth(scene.parts, faces, field, shipped.shapes.labels)
    potentials = copy.deepcopy(shipped.potentials).double()
    spaces = [Spaces([space.to(torch.zeros(0).double()) for space in own.spaces]) for own in shipped.shapes.spaces]

    def likelihood(points):
        moved = faces._replace(contours=torch.view_as_complex(points), cycles=faces.cycles.cdouble())
        (evidence,) = gather_evidence([Observation(moved, field.graph, cues, scene.camera)], spaces, shipped.settings.T)
        # Softened, because the gradient of a near-certain likelihood is too small to test anything.
        return Labelings(field.circuit, potentials(evidence) / 10).log_likelihood(truth.explains, truth.optional)

    points = (torch.view_as_real(faces.contours).double() + 0.3 * torch.randn(3, 64, 2)).requires_grad_()
    (gradient,) = torch.autograd.grad(likelihood(points), points)
    assert (gradient.abs().amax((1, 2)) > 1e-4).all()
    directions = torch.randn(12, 3, 64, 2, dtype=torch.double)
    steps = torch.zeros(12, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda s: likelihood(points.detach() + torch.tensordot(s, directions, 1)), steps, atol=1e-6
    )


def test_the_layouts_name_every_feature(shipped):
    for order, cliques in enumerate(true_field(stage(posed("cuboid")), shipped)[2].evidence, 1):
        widths = [len(columns(layout)) for layout in (CLIQUE_LAYOUTS[order], OUTLINE_LAYOUT, LABEL_LAYOUT)]
        assert [values.shape[-1] for values in (cliques.features, cliques.outline, cliques.labels)] == widths


@pytest.mark.parametrize(("switch", "counts"), [("triples", [3, 3, 0]), ("pairs", [3, 0, 0])])
def test_cliques_can_be_switched_off(shipped, switch, counts):
    smaller = replace(shipped, settings=replace(shipped.settings, **{switch: False}))
    assert [len(groups) for groups in true_field(stage(posed("cuboid")), smaller)[2].graph.groups] == counts
