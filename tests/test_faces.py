import numpy as np
import torch
from skimage.draw import polygon2mask
from staging import perfect_cues, posed, stage

from volparts.evaluation.true_faces import mask_iou, true_faces
from volparts.faces import describe, hypothesise, oversegment
from volparts.faces.cycles import search_cycles


def shattered_box():
    """True edges, but regions that a grid has cut into many pieces."""
    scene = stage(posed("cuboid"))
    cues, cells = perfect_cues(scene), torch.arange(256) // 32
    return scene, cues._replace(superpixels=cues.superpixels * 64 + cells * 8 + cells[:, None])


def test_the_search_puts_oversegmented_faces_back_together(shipped):
    scene, cues = shattered_box()
    faces = hypothesise(oversegment(cues), shipped.shapes.detector, tolerance=0.1, budget=60, most=20)
    assert mask_iou(faces.masks[:3], true_faces(scene.parts).masks).amax(0).min() > 0.95


def test_the_search_keeps_to_its_budget(shipped):
    assert 0 < len(search_cycles(oversegment(shattered_box()[1]), shipped.shapes.detector, budget=12).scores) <= 12


def test_a_lower_tolerance_admits_fewer_cycles(shipped):
    regions = oversegment(shattered_box()[1])
    loose, strict = (hypothesise(regions, shipped.shapes.detector, tolerance, 150, 150) for tolerance in (0.2, 0.02))
    assert strict.deviation.max() <= 0.02
    assert 3 <= len(strict.scores) < len(loose.scores)


def test_no_foreground_gives_no_hypothesis(shipped):
    cues = shattered_box()[1]
    assert (
        hypothesise(oversegment(cues._replace(foreground=0 * cues.foreground)), shipped.shapes.detector, 0.1, 60, 20)
        is None
    )


def test_a_notch_is_abstracted_away_and_a_star_is_no_face(shipped):
    notched = np.zeros((128, 128), bool)
    notched[30:90, 20:110], notched[30:42, 60:68] = True, False
    star = np.exp(2j * np.pi * np.arange(10) / 10) * np.tile([55, 20], 5) + 64 + 64j
    masks = np.stack([notched, polygon2mask((128, 128), np.c_[star.real, star.imag])])
    faces = describe(torch.from_numpy(masks), shipped.shapes.detector)
    top = faces.contours[0][(faces.contours[0].imag < 55) & ((faces.contours[0].real - 64).abs() < 25)]
    assert top.imag.max() < 35
    assert faces.deviation[0] < 0.1 < faces.deviation[1]
    assert faces.classes[1, -1] > 0.9
