"""`volparts evaluate`: metrics, a figure, and the worst cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from volparts.cli.photos import Batch, check_photo_settings, output_folder, say
from volparts.errors import VolpartsError
from volparts.files import path_digest
from volparts.io.formats import read_json, write_figure, write_json, write_picture
from volparts.io.manifests import Record, read_manifest
from volparts.paths import INDEX, checkpoint_folder
from volparts.settings import check_choice, check_number, check_numbers


def run(arguments: list[str], config: dict[str, Any]) -> int:
    _check(config)
    output, source = output_folder(config), Path(arguments[0]).expanduser()
    items: Sequence[Record | int] = range(config["scenes"])
    if arguments != ["rendered"]:
        items = read_manifest(source, labels=True)
        if not any(record.parts or record.complete for record in items):
            raise VolpartsError(f"{source} has no labels: no record has `parts` or is `complete`")
    elif given := [key for key in ("K", "fov", "distortion") if config[key] is not None]:
        raise VolpartsError(f"{given[0]} is for photos: rendered scenes have their own camera")
    metrics = output / "metrics.json"
    if (output / "config.json").exists() or path_digest(metrics) == path_digest(source):
        raise VolpartsError(f"{metrics} belongs to a training run or is the input: choose another output")
    files = [f"scene {item}" if isinstance(item, int) else str(item.path) for item in items]
    batch = Batch("verdicts:Judge", config, items, files, "Evaluating")
    if verdicts := dict(sorted(batch, key=lambda pair: pair[0])):
        _write(output, config, items, verdicts, len(batch.failures))
    return batch.finish(output / "failures.csv", output)


def _write(
    output: Path, config: dict[str, Any], items: Sequence[Record | int], verdicts: dict[int, Any], failed: int
) -> None:
    from volparts.batch.verdicts import annotated
    from volparts.evaluation import summarise
    from volparts.evaluation.figures import draw_case, draw_summary
    from volparts.vocabulary import parse_vocabulary

    summary = summarise(list(verdicts.values()))
    summary["failed_images"] = failed
    write_figure(output / "summary.png", draw_summary(summary))
    for earlier in output.glob("worst/[0-9][0-9][0-9] *.overlay.jpg"):
        earlier.unlink()
    vocabulary = parse_vocabulary(
        read_json(checkpoint_folder(config["checkpoint"], config["cues"]) / INDEX)["vocabulary"]
    )
    faulty = sorted((index for index in verdicts if verdicts[index].faults), key=lambda index: -verdicts[index].faults)
    for rank, index in enumerate(faulty[: config["worst"]], 1):
        name = f"scene {item}" if isinstance(item := items[index], int) else item.path.name
        picture = draw_case(annotated(item, vocabulary, config), verdicts[index])
        write_picture(output / "worst" / f"{rank:03} {name}.overlay.jpg", picture)
    write_json(output / "metrics.json", summary)
    for key, (low, high) in summary["intervals"].items():
        say(f"{key:30} {summary[key]:7.3f}   95% interval {low:.3f} to {high:.3f}")
    say("recall lost at " + ", ".join(f"{stage} {share:.3f}" for stage, share in summary["recall_lost_at"].items()))


def _check(config: dict[str, Any]) -> None:
    check_photo_settings(config)
    rendered = config["rendered"]
    check_number("scenes", config["scenes"], 1, 10**6, whole=True)
    check_number("worst", config["worst"], 0, 999, whole=True)
    check_choice("rendered.layout", rendered["layout"], ("single", "group", "crowd", "stack", "empty", None))
    for key, (low, high) in {"width": (32, 4096), "height": (32, 4096), "seed": (0, 2**32)}.items():
        check_number(f"rendered.{key}", rendered[key], low, high, whole=True)
    for key in ("exact", "camera_known"):
        check_choice(f"rendered.{key}", rendered[key], (True, False))
    check_number("rendered.fill", rendered["fill"] or 1, 0.005, 3)
    if rendered["objects"] is not None:
        least, most = check_numbers("rendered.objects", rendered["objects"], "least,most")
        check_number("rendered.objects", least, 1, 50, whole=True)
        check_number("rendered.objects", most, least, 50, whole=True)
