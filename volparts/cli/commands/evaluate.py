"""`volparts evaluate`: metrics, a figure, and the worst cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from volparts.cli.batch.worker import Job
from volparts.cli.photos import Batch, output_folder, say
from volparts.common.errors import VolpartsError
from volparts.common.files import path_digest
from volparts.common.outputs import by_product_place, by_products, check_free, is_ours, say_left_over, write_together
from volparts.common.paths import INDEX, checkpoint_folder
from volparts.config.commands import EvaluateConfig
from volparts.data.inputs import Input
from volparts.data.manifests import Record, read_manifest
from volparts.io.formats import figure_bytes, json_bytes, picture_bytes, read_json


def run(arguments: list[str], config: EvaluateConfig) -> int:
    output = output_folder(config)
    source = Path(arguments[0]).expanduser()
    items: Sequence[Record | int] = range(config.scenes)
    if arguments != ["rendered"]:
        items = _records(source, config)
    elif given := [key for key in ("K", "fov", "distortion", "lens") if getattr(config, key) not in (None, "standard")]:
        raise VolpartsError(f"{given[0]} is for photos: rendered scenes have their own camera")
    metrics = output / "metrics.json"
    if (output / "config.json").exists() or path_digest(metrics) == path_digest(source):
        raise VolpartsError(f"{metrics} belongs to a training run or is the input: choose another output")
    check_free(metrics)
    records = [Record(file=Path(f"scene {item}")) if isinstance(item, int) else item for item in items]
    sources = [Input(record, Path(record.path.name), str(record.path)) for record in records]
    task = ".scores:ScoreSurfaces" if config.task == "surfaces" else ".scores:ScorePhotos"
    batch = Batch(Job(task, config), sources, "Evaluating", items)
    scores = dict(sorted(batch, key=lambda pair: pair[0]))
    earlier = [metrics, *by_products(output / "summary.png"), *sorted(output.glob("worst/*.jpg"))]
    files = {}
    if scores:
        summary, pictures = _summary(config, items, scores)
        summary["failed_images"] = len(batch.failures)
        for name, picture in pictures.items():
            files[by_product_place(output / name).relative_to(output).as_posix()] = picture
        files[metrics.name] = json_bytes(summary)
        write_together(metrics, files)
        for key, (low, high) in summary["intervals"].items():
            say(f"{key:30} {summary[key]:7.3f}   95% interval {low:.3f} to {high:.3f}")
        title, shares = ("recall of", "recalls") if config.task == "surfaces" else ("recall lost at", "recall_lost_at")
        say(f"{title} " + ", ".join(f"{name} {share:.3f}" for name, share in summary[shares].items()))
    say_left_over(file for file in earlier if file.relative_to(output).as_posix() not in files and is_ours(file))
    return batch.finish(output / "failures.csv", output)


def _records(manifest: Path, config: EvaluateConfig) -> list[Record]:
    records = read_manifest(manifest, labels=True)
    split = config.split
    if config.task == "surfaces":
        if not (records := [record for record in records if record.depth]):
            raise VolpartsError(f"{manifest} has no record with a depth image")
        split = split or next(("test" for record in records if record.split == "test"), None)
    elif not any(record.parts or record.complete or record.surface for record in records):
        raise VolpartsError(f"{manifest} has no labels: no record has `parts` or a `surface`, or is `complete`")
    if split and not (records := [record for record in records if record.split == split]):
        raise VolpartsError(f"{manifest} has no record of the {split} split")
    return records


def _summary(
    config: EvaluateConfig, items: Sequence[Record | int], scores: dict[int, Any]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the metrics, and for parts the figure and the worst cases, by their paths in the output folder."""
    from volparts.cli.batch.scores import annotated
    from volparts.experiments.evaluation import summarise
    from volparts.experiments.evaluation.figures import draw_case, draw_summary
    from volparts.experiments.evaluation.surfaces import summarise_surfaces
    from volparts.vocabulary import parse_vocabulary

    if config.task == "surfaces":
        return summarise_surfaces(list(scores.values())), {}
    summary = summarise(list(scores.values()))
    pictures = {"summary.png": figure_bytes(draw_summary(summary))}
    vocabulary = parse_vocabulary(read_json(checkpoint_folder(config.checkpoint, config.cues) / INDEX)["vocabulary"])
    faulty = sorted((index for index in scores if scores[index].faults), key=lambda index: -scores[index].faults)
    for rank, index in enumerate(faulty[: config.worst], 1):
        name = f"scene {item}" if isinstance(item := items[index], int) else item.path.name
        picture = draw_case(annotated(item, vocabulary, config), scores[index])
        pictures[f"worst/{rank:03} {name}.overlay.jpg"] = picture_bytes(picture)
    return summary, pictures
