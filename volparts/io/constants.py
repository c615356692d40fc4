"""The constants that stored weights depend on, but that are built into the code and so cannot be settings.

A checkpoint records them. To change one, migrate the weights: a checkpoint that was made with other values is refused.
"""

from volparts.asv import signature, space
from volparts.crf import graph, potentials
from volparts.cues import backbone, decoder, maps
from volparts.faces import cycles, detector, readings
from volparts.fitting import correspondences, levenberg_marquardt, targets
from volparts.surfaces import curvature, patches
from volparts.vocabulary import views


def built_in_constants() -> dict[str, list[float]]:
    return {
        "cues": [backbone.CELL, backbone.LAYERS, backbone.TOKEN_STEP, *backbone.MEAN, *backbone.SPREAD, decoder.RARE],
        "faces": [views.POINTS, views.SAMPLES, cycles.SMALLEST_FACE, detector.MODE_LIMIT, readings.STEP],
        "asv": [signature.TURNS, signature.CONCENTRIC, space.NEIGHBOURS, space.NORMAL_WEIGHT, space.SIZE_WEIGHT],
        "crf": [graph.COMPETING, graph.NEAR, potentials.OWN_EMBEDDING, potentials.OWN_READOUT],
        "fitting": [
            *(targets.CYCLE_POINTS, targets.MAP_SIDE, targets.MARGIN, levenberg_marquardt.RELATIVE_DAMPING),
            *(correspondences.RIM_POINTS, correspondences.PATCHES, correspondences.PASSED_WEIGHT),
        ],
        "surfaces": [patches.ACROSS, patches.COMPACTNESS, curvature.FLAT, maps.TRAIT_STEP, curvature.STRONG],
    }
