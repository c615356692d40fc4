"""From the photos' scores to a set's metrics, with bootstrap intervals."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from volparts.experiments.evaluation.layout import SHARES
from volparts.experiments.evaluation.matching import LEVELS
from volparts.experiments.evaluation.scoring import STAGES, Score
from volparts.experiments.evaluation.shape import MEANS

RESAMPLES = 500
NOTHING = "(nothing)"
RECALLS = np.linspace(0.01, 1, 100)


def summarise(photos: Sequence[Score], intervals: bool = True) -> dict[str, Any]:
    outcomes = [outcome for score in photos for outcome in score.outcomes]
    summary: dict[str, Any] = {"images": len(photos), "parts": len(outcomes), **_headline(photos)}
    if intervals:
        summary["intervals"] = bootstrap(_headline, photos)

    summary["by_volume"] = {}
    for volume in sorted({outcome.volume for outcome in outcomes}):
        of_volume = [outcome for outcome in outcomes if outcome.volume == volume]
        recalls = {f"recall@{level}": np.mean([o.found[i] for o in of_volume]) for i, level in enumerate(LEVELS)}
        errors = [outcome.errors for outcome in of_volume if outcome.errors]
        medians = {
            f"median_{key}": np.median([e[key] for e in errors if key in e]) for key in sorted(set().union(*errors))
        }
        summary["by_volume"][volume] = {"parts": len(of_volume), **recalls, **medians}

    lost = Counter(outcome.lost_at for outcome in outcomes)
    summary["recall_lost_at"] = {stage: lost[stage] / max(len(outcomes), 1) for stage in STAGES}
    pairs = [(outcome.volume, outcome.named or NOTHING) for outcome in outcomes]
    pairs += [(NOTHING, name) for score in photos for name in score.invented]
    summary["confusion"] = {true: dict(Counter(b for a, b in pairs if a == true)) for true, _ in sorted(set(pairs))}
    return summary | _calibration(photos) | {"curves": _curves(photos)}


def bootstrap(metrics: Callable[[Sequence[Any]], dict[str, float]], photos: Sequence[Any]) -> dict[str, list[float]]:
    """Compute the 95% interval of each metric, over resamplings of the photos."""
    draws = np.random.default_rng(0).integers(len(photos), size=(RESAMPLES, len(photos)))
    resampled = [metrics([photos[index] for index in draw]) for draw in draws]
    return {
        key: np.quantile([sample[key] for sample in resampled if key in sample], [0.025, 0.975]).tolist()
        for key in metrics(photos)
    }


def _headline(photos: Sequence[Score]) -> dict[str, float]:
    outcomes = [outcome for score in photos for outcome in score.outcomes]
    reported = sum(len(score.scene.parts) for score in photos)
    metrics = {"found_per_image": reported / len(photos)}
    judged = reported - sum(score.excused for score in photos)
    is_labelled = bool(outcomes) or any(score.complete for score in photos)
    for index, level in enumerate(LEVELS if is_labelled else ()):
        recall = metrics[f"recall@{level}"] = sum(outcome.found[index] for outcome in outcomes) / max(len(outcomes), 1)
        if all(score.complete for score in photos):
            precision = metrics[f"precision@{level}"] = sum(photo.right[index] for photo in photos) / max(judged, 1)
            metrics[f"f1@{level}"] = 2 * precision * recall / (precision + recall or 1)
    if empty := [
        bool(photo.scene.parts) and not photo.right[0] for photo in photos if photo.complete and not photo.outcomes
    ]:
        metrics["false_alarms_on_empty_images"] = sum(empty) / len(empty)
    for name in sorted({name for score in photos for name in score.layout}):
        values = [value for score in photos for value in score.layout.get(name, [])]
        metrics[name] = float(np.mean(values) if name in SHARES + MEANS else np.median(values))
    if posed := [outcome for outcome in outcomes if outcome.errors is not None]:
        # A part that was missed counts as no overlap, and as 180 degrees unless its volume has no axis to get wrong.
        overlaps = np.array([(outcome.errors or {}).get("iou3d", 0) for outcome in posed])
        metrics |= {"mean_iou3d": overlaps.mean(), "iou3d_over_0.5": (overlaps >= 0.5).mean()}
        if turns := [(outcome.errors or {}).get("rotation_degrees", 180) for outcome in posed if outcome.has_axes]:
            metrics |= {
                "median_rotation_degrees": float(np.median(turns)),
                "within_10_degrees": sum(t <= 10 for t in turns) / len(turns),
            }
    return metrics


def _calibration(photos: Sequence[Score]) -> dict[str, Any]:
    rows = np.array([candidate for score in photos if score.complete for candidate in score.candidates])
    if not len(rows):
        return {}
    band = np.digitize(rows[:, 0], [0.2, 0.4, 0.6, 0.8, 0.95])
    bands = [
        {"parts": len(members), "probability": members[:, 0].mean(), "right": members[:, 1].mean()}
        for members in (rows[band == number] for number in np.unique(band))
    ]
    error = sum(summary["parts"] * abs(summary["probability"] - summary["right"]) for summary in bands) / len(rows)
    return {"calibration": bands, "calibration_error": error}


def _curves(photos: Sequence[Score]) -> dict[str, dict[str, list[float]]]:
    """Compute precision at recalls of 0.01, 0.02 and so on, as far as any threshold reaches."""
    complete = [score for score in photos if score.complete]
    scores, right, required = np.array([row for score in complete for row in score.candidates]).reshape(-1, 3).T
    volumes = precision_at_recalls(scores, right, required, sum(len(score.outcomes) for score in complete))
    curves = {"volumes": {"volparts": volumes}, "faces": {}}
    for name in sorted({name for score in photos for name in score.faces}):
        scores, right = np.array([row for score in photos for row in score.faces.get(name, [])]).reshape(-1, 2).T
        curves["faces"][name] = precision_at_recalls(scores, right, right, sum(photo.true_faces for photo in photos))
    return curves


def precision_at_recalls(
    scores: Float[np.ndarray, " n"], right: Float[np.ndarray, " n"], recalled: Float[np.ndarray, " n"], total: int
) -> list[float]:
    """Compute the best precision of any threshold that reaches each recall."""
    order = np.argsort(-scores, kind="stable")
    precision = np.maximum.accumulate((right[order].cumsum() / np.arange(1, len(order) + 1))[::-1])[::-1]
    reached = np.searchsorted(recalled[order].cumsum() / max(total, 1), RECALLS - 1e-9)
    return precision[reached[reached < len(order)]].round(4).tolist()
