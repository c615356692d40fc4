"""Learning the face detector from the vocabulary's projected faces, with no labelled pictures."""

import numpy as np
import torch
from jaxtyping import Complex, Int
from scipy.cluster.vq import kmeans2
from torch import Tensor

from volparts.asv.signature import normalise
from volparts.common.progress import progress
from volparts.faces.detector import MODES, SHAPE_MODELS, FaceDetector, shape_descriptor
from volparts.geometry.contours import outward_normals, resample
from volparts.vocabulary import POINTS, Labels, ViewSweep
from volparts.vocabulary.labels import aspects_seen


def learn_face_detector(labels: Labels, sweeps: dict[str, ViewSweep], steps: int) -> FaceDetector:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        faces, classes = _projected_faces(labels, sweeps)
        detector = FaceDetector(len(labels.of_order(1)))
        _fit_shape_models(detector, faces)
        _fit_classifier(detector, faces, classes, steps)
    return detector.eval()


def _projected_faces(
    labels: Labels, sweeps: dict[str, ViewSweep]
) -> tuple[Complex[Tensor, "n points"], Int[Tensor, " n"]]:
    """Make faces of radius 1 with their labels, in random order."""
    contours = []
    classes = []
    for name, sweep in sweeps.items():
        aspects = aspects_seen(labels.vocabulary[name], sweep.shares, sweep.adjacent)
        contours.append(sweep.faces.contours[sweep.shares > 0].cpu())
        classes += [labels.index(aspect._replace(faces=(face,))) for aspect in aspects for face in aspect.visible]
    known = (torch.tensor(classes) >= 0).nonzero()[:, 0]
    known = known[torch.randperm(len(known))]
    return normalise(torch.cat(contours)[known, None], POINTS, turns=1)[1][:, 0], torch.tensor(classes)[known]


def _fit_shape_models(detector: FaceDetector, faces: Complex[Tensor, "n points"]) -> None:
    """Return one linear model could not keep corners sharp, so each cluster of similar faces gets its own."""
    vectors = torch.view_as_real(faces[:20_000]).flatten(1)
    centres, cluster = kmeans2(vectors.numpy(), SHAPE_MODELS, minit="++", rng=np.random.default_rng(0))
    for model, centre in enumerate(torch.from_numpy(centres)):
        offsets = vectors[torch.from_numpy(cluster == model)] - centre
        variances, modes = torch.linalg.eigh(offsets.T @ offsets / max(len(offsets), 1))
        detector.means[model] = centre
        detector.modes[model] = modes[:, -MODES:]
        detector.spreads[model] = variances[-MODES:].clamp_min(0).sqrt()


def _fit_classifier(
    detector: FaceDetector, faces: Complex[Tensor, "n points"], classes: Int[Tensor, " n"], steps: int
) -> None:
    count = len(faces)
    contours = torch.cat([faces, _bitten(faces[::2]), _wobbled(faces[1::2], 0.25 + 0.3 * torch.rand(count // 2, 1))])
    descriptors = shape_descriptor(resample(_wobbled(contours, 0.07 * torch.rand(2 * count, 1) ** 2), POINTS))
    targets = torch.cat([classes, torch.full_like(classes, int(classes.max()) + 1)])
    optimiser = torch.optim.AdamW(detector.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    for _ in progress(range(steps), "Training the face classifier"):
        batch = torch.randint(len(targets), (256,))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(detector.classifier(descriptors[batch]), targets[batch]).backward()
        optimiser.step()
        schedule.step()


def _wobbled(contours: Complex[Tensor, "n points"], amount: Tensor) -> Complex[Tensor, "n points"]:
    frequency = torch.fft.fftfreq(POINTS, 1 / POINTS).abs()
    spectrum = torch.randn_like(contours) * (frequency > 1) / frequency.clamp_min(1) ** 1.3
    return contours + amount * torch.fft.ifft(spectrum, norm="forward")


def _bitten(contours: Complex[Tensor, "n points"]) -> Complex[Tensor, "n points"]:
    """Push a stretch of each contour in or out, as when a region too few or too many is taken."""
    centre, half_width, depth, sign = torch.rand(4, len(contours), 1)
    distance = ((torch.arange(POINTS) / POINTS - centre + 0.5) % 1 - 0.5).abs()
    push = (3 * (1 - distance / (0.05 + 0.15 * half_width))).clamp(0, 1) * (0.25 + 0.6 * depth) * (sign - 0.4).sign()
    return contours + push * outward_normals(contours).gather(1, (centre * POINTS).long())
