"""`volparts evaluate`: metrics, a figure, and the worst cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from volparts.cli.batch.pool import Job
from volparts.cli.photos import Batch, output_folder, say
from volparts.common.errors import VolpartsError
from volparts.common.files import path_digest
from volparts.common.outputs import check_free, remove_by_product, remove_output, write_by_product, write_output
from volparts.common.paths import INDEX, checkpoint_folder
from volparts.config.commands import EvaluateConfig
from volparts.data.inputs import Input
from volparts.data.manifests import Record, read_manifest
from volparts.io.formats import figure_bytes, json_bytes, picture_bytes, read_json


def run(arguments: list[str], config: EvaluateConfig) -> int:
    output, source = output_folder(config), Path(arguments[0]).expanduser()
    items: Sequence[Record | int] = range(config.scenes)
    if arguments != ["rendered"]:
        items = read_manifest(source, labels=True)
        if not any(record.parts or record.complete for record in items):
            raise VolpartsError(f"{source} has no labels: no record has `parts` or is `complete`")
    elif given := [key for key in ("K", "fov", "distortion", "lens") if getattr(config, key) not in (None, "standard")]:
        raise VolpartsError(f"{given[0]} is for photos: rendered scenes have their own camera")
    metrics = output / "metrics.json"
    if (output / "config.json").exists() or path_digest(metrics) == path_digest(source):
        raise VolpartsError(f"{metrics} belongs to a training run or is the input: choose another output")
    check_free(metrics)
    records = [Record(Path(f"scene {item}")) if isinstance(item, int) else item for item in items]
    sources = [Input(record, Path(record.path.name), str(record.path)) for record in records]
    batch = Batch(Job(".scores:ScorePhotos", config), sources, "Evaluating", items)
    scores = dict(sorted(batch, key=lambda pair: pair[0]))
    remove_by_product(output / "summary.png")
    for earlier in (metrics, *output.glob("worst/[0-9][0-9][0-9] *.overlay*.jpg")):
        remove_output(earlier)
    if scores:
        _write(output, config, items, scores, len(batch.failures))
    return batch.finish(output / "failures.csv", output)


def _write(
    output: Path, config: EvaluateConfig, items: Sequence[Record | int], scores: dict[int, Any], failed: int
) -> None:
    from volparts.cli.batch.scores import annotated
    from volparts.experiments.evaluation import summarise
    from volparts.experiments.evaluation.figures import draw_case, draw_summary
    from volparts.vocabulary import parse_vocabulary

    summary = summarise(list(scores.values()))
    summary["failed_images"] = failed
    write_by_product(output / "summary.png", figure_bytes(draw_summary(summary)))
    vocabulary = parse_vocabulary(read_json(checkpoint_folder(config.checkpoint, config.cues) / INDEX)["vocabulary"])
    faulty = sorted((index for index in scores if scores[index].faults), key=lambda index: -scores[index].faults)
    for rank, index in enumerate(faulty[: config.worst], 1):
        name = f"scene {item}" if isinstance(item := items[index], int) else item.path.name
        picture = draw_case(annotated(item, vocabulary, config), scores[index])
        write_by_product(output / "worst" / f"{rank:03} {name}.overlay.jpg", picture_bytes(picture))
    write_output(output / "metrics.json", json_bytes(summary))
    for key, (low, high) in summary["intervals"].items():
        say(f"{key:30} {summary[key]:7.3f}   95% interval {low:.3f} to {high:.3f}")
    say("recall lost at " + ", ".join(f"{stage} {share:.3f}" for stage, share in summary["recall_lost_at"].items()))
