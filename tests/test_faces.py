from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.draw import polygon2mask
from staging import faces_from, perfect_cues, posed, stage

from volparts.cues import CueBatch
from volparts.experiments.evaluation.true_faces import mask_iou, true_faces
from volparts.faces import find_faces, oversegment
from volparts.faces.cycles import search_cycles
from volparts.geometry.tracing import trace_mask


def shattered_box():
    """True edges, but regions that a grid has cut into many pieces."""
    scene = stage(posed("cuboid"))
    cues, cells = perfect_cues(scene), np.arange(256) // 32
    return scene, replace(cues, superpixels=cues.superpixels * 64 + cells * 8 + cells[:, None])


def on_host(cues):
    return CueBatch.of([cues], torch.device("cpu")).host


def hypotheses(checkpoint, cues, tolerance, budget, most):
    settings = replace(checkpoint.settings, tolerance=tolerance, cycle_budget=budget, most_faces=most)
    return find_faces(on_host(cues), checkpoint.aspects.detector, settings)


def test_the_search_puts_oversegmented_faces_back_together(frozen):
    scene, cues = shattered_box()
    masks = torch.from_numpy(hypotheses(frozen, cues, 0.1, 60, 20).of_picture[0].masks)
    assert mask_iou(masks[:4], true_faces(scene.parts).masks).amax(0).min() > 0.95


def test_the_search_keeps_to_its_budget(frozen):
    regions = oversegment(*on_host(shattered_box()[1]), frozen.settings.faces)
    (cycles,) = search_cycles([regions], frozen.aspects.detector, 12, frozen.settings.faces)
    assert 0 < len(cycles.scores) <= 12


def test_a_lower_tolerance_admits_fewer_cycles(frozen):
    loose, strict = (hypotheses(frozen, shattered_box()[1], tolerance, 150, 150) for tolerance in (0.2, 0.02))
    assert strict.deviation.max() <= 0.02
    assert 3 <= len(strict.scores) < len(loose.scores)


def test_no_foreground_gives_no_hypothesis(frozen):
    cues = shattered_box()[1]
    assert not len(hypotheses(frozen, replace(cues, foreground=0 * cues.foreground), 0.1, 60, 20).scores)


@pytest.mark.parametrize("seed", range(10))
def test_tracing_runs_half_a_pixel_outside_opencvs_contour(seed):
    blobs = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), 4) * 60
    mask = blobs + 22 - np.hypot(*np.mgrid[-25:25, -30:30]) > 0
    mask[24:27, 28:33], mask[0, 0] = False, True
    border = max(cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    outside = [-cv2.pointPolygonTest(border, (z.real, z.imag), True) for z in trace_mask(mask, 200).tolist()]
    assert np.mean(outside) == pytest.approx(0.5, abs=0.1) and -0.1 < min(outside) < max(outside) < 1


def test_a_notch_is_abstracted_away_and_a_star_is_no_face(frozen):
    notched = np.zeros((128, 128), bool)
    notched[30:90, 20:110], notched[30:42, 60:68] = True, False
    star = np.exp(2j * np.pi * np.arange(10) / 10) * np.tile([55, 20], 5) + 64 + 64j
    masks = np.stack([notched, polygon2mask((128, 128), np.c_[star.real, star.imag])])
    faces = faces_from(frozen, masks)
    top = faces.contours[0][(faces.contours[0].imag < 55) & ((faces.contours[0].real - 64).abs() < 25)]
    assert top.imag.max() < 35
    assert faces.deviation[0] < 0.1 < faces.deviation[1]
    assert faces.classes[1, -1] > 0.9
