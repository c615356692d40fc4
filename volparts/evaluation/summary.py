"""From the photos' verdicts to a set's metrics, with bootstrap intervals."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from volparts.evaluation.matching import LEVELS
from volparts.evaluation.verdicts import STAGES, Verdict

RESAMPLES = 500
NOTHING = "(nothing)"
RECALLS = np.linspace(0.01, 1, 100)


def summarise(verdicts: Sequence[Verdict], intervals: bool = True) -> dict[str, Any]:
    outcomes = [outcome for verdict in verdicts for outcome in verdict.outcomes]
    summary: dict[str, Any] = {"images": len(verdicts), "parts": len(outcomes), **_headline(verdicts)}
    if intervals:
        draws = np.random.default_rng(0).integers(len(verdicts), size=(RESAMPLES, len(verdicts)))
        resampled = [_headline([verdicts[index] for index in draw]) for draw in draws]
        summary["intervals"] = {
            key: np.quantile([own[key] for own in resampled if key in own], [0.025, 0.975]).tolist()
            for key in _headline(verdicts)
        }
    summary["by_volume"] = {}
    for volume in sorted({outcome.volume for outcome in outcomes}):
        own = [outcome for outcome in outcomes if outcome.volume == volume]
        recalls = {f"recall@{level}": np.mean([o.found[i] for o in own]) for i, level in enumerate(LEVELS)}
        errors = [outcome.errors for outcome in own if outcome.errors]
        medians = {
            f"median_{key}": np.median([e[key] for e in errors if key in e]) for key in sorted(set().union(*errors))
        }
        summary["by_volume"][volume] = {"parts": len(own), **recalls, **medians}

    lost = Counter(outcome.lost_at for outcome in outcomes)
    summary["recall_lost_at"] = {stage: lost[stage] / max(len(outcomes), 1) for stage in STAGES}
    pairs = [(outcome.volume, outcome.named or NOTHING) for outcome in outcomes]
    pairs += [(NOTHING, name) for verdict in verdicts for name in verdict.invented]
    summary["confusion"] = {true: dict(Counter(b for a, b in pairs if a == true)) for true, _ in sorted(set(pairs))}
    return summary | _calibration(verdicts) | {"curves": _curves(verdicts)}


def _headline(verdicts: Sequence[Verdict]) -> dict[str, float]:
    outcomes = [outcome for verdict in verdicts for outcome in verdict.outcomes]
    reported = sum(len(verdict.scene.parts) for verdict in verdicts)
    metrics = {"found_per_image": reported / len(verdicts)}
    for index, level in enumerate(LEVELS):
        recall = metrics[f"recall@{level}"] = sum(outcome.found[index] for outcome in outcomes) / max(len(outcomes), 1)
        if all(verdict.complete for verdict in verdicts):
            precision = metrics[f"precision@{level}"] = sum(own.right[index] for own in verdicts) / max(reported, 1)
            metrics[f"f1@{level}"] = 2 * precision * recall / (precision + recall or 1)
    if empty := [bool(own.scene.parts) and not own.right[0] for own in verdicts if own.complete and not own.outcomes]:
        metrics["false_alarms_on_empty_images"] = sum(empty) / len(empty)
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


def _calibration(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    rows = np.array([candidate for verdict in verdicts if verdict.complete for candidate in verdict.candidates])
    if not len(rows):
        return {}
    band = np.digitize(rows[:, 0], [0.2, 0.4, 0.6, 0.8, 0.95])
    bands = [
        {"parts": len(own), "probability": own[:, 0].mean(), "right": own[:, 1].mean()}
        for own in (rows[band == number] for number in np.unique(band))
    ]
    error = sum(own["parts"] * abs(own["probability"] - own["right"]) for own in bands) / len(rows)
    return {"calibration": bands, "calibration_error": error}


def _curves(verdicts: Sequence[Verdict]) -> dict[str, dict[str, list[float]]]:
    """Precision at recalls of 0.01, 0.02 and so on, as far as any threshold reaches."""
    complete = [verdict for verdict in verdicts if verdict.complete]
    scores, right, required = np.array([row for verdict in complete for row in verdict.candidates]).reshape(-1, 3).T
    volumes = precision_at_recalls(scores, right, required, sum(len(verdict.outcomes) for verdict in complete))
    curves = {"volumes": {"volparts": volumes}, "faces": {}}
    for name in sorted({name for verdict in verdicts for name in verdict.faces}):
        scores, right = np.array([row for verdict in verdicts for row in verdict.faces.get(name, [])]).reshape(-1, 2).T
        curves["faces"][name] = precision_at_recalls(scores, right, right, sum(own.true_faces for own in verdicts))
    return curves


def precision_at_recalls(
    scores: Float[np.ndarray, " n"], right: Float[np.ndarray, " n"], recalled: Float[np.ndarray, " n"], total: int
) -> list[float]:
    """The best precision of any threshold that reaches each recall."""
    order = np.argsort(-scores, kind="stable")
    precision = np.maximum.accumulate((right[order].cumsum() / np.arange(1, len(order) + 1))[::-1])[::-1]
    reached = np.searchsorted(recalled[order].cumsum() / max(total, 1), RECALLS - 1e-9)
    return precision[reached[reached < len(order)]].round(4).tolist()
