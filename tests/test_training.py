"""`volparts train`, from an empty folder."""

import json
import shutil

import pytest
import torch
from staging import posed, stage

import volparts
from volparts.cli import main
from volparts.training.cache import Records, cache_folder

VOCABULARY = """
block: {section: square, size: {x: [0.3, 1], y: [0.3, 1], z: [0.3, 1]}}
ball: {section: circle, profile: round, size: {x: 1, y: 1, z: 1}}
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    (folder / "mine.yaml").write_text(VOCABULARY)
    return folder


def train(home, output, *arguments):
    common = [
        f"vocabulary={home / 'mine.yaml'}",
        f"cache={home / 'cache'}",
        f"output={home / output}",
        "renderer=torch",
    ]
    return main(["train", "experiment=smoke", "cues=classic", "crf.scenes=12", "device=cpu", *common, *arguments])


@pytest.fixture(scope="module")
def first(home):
    assert train(home, "first") == 0
    return home / "first"


def weights(run):
    return (run / "model" / "potentials.safetensors").read_bytes()


def test_training_raises_the_likelihood_and_logs_it(first):
    header, *rows = (
        line.split(",") for line in next(first.glob("training/parts/logs/*/metrics.csv")).read_text().splitlines()
    )
    losses = [float(row[header.index("val_loss")]) for row in rows if row[header.index("val_loss")]]
    assert 0 <= losses[-1] < losses[0]
    assert (first / "training/parts/curves.png").exists()
    assert "truth_survives_pruning" in json.loads((first / "metrics.json").read_text())


def test_the_model_names_the_users_own_volumes_and_records_no_paths_of_the_run(first):
    model = volparts.load(first / "model", threshold=0.01)
    assert {part.volume for part in model(stage(posed("ellipsoid")).image).parts} & {"ball", "block"}
    assert str(first) not in (first / "model" / "model.json").read_text()


def test_the_same_seed_gives_the_same_weights_from_the_cache(home, first):
    cached = {path: path.stat().st_mtime_ns for path in (home / "cache").rglob("*.safetensors")}
    assert train(home, "sweep", "-m", "seed=0,1") == 0
    assert weights(home / "sweep/seed=0") == weights(first) != weights(home / "sweep/seed=1")
    assert cached == {path: path.stat().st_mtime_ns for path in (home / "cache").rglob("*.safetensors")}


def test_another_T_rebuilds_the_spaces_but_not_the_scenes(home, first):
    assert train(home, "coarse", "T=16") == 0
    assert [len(list(home.glob(f"cache/{kind}-*"))) for kind in ("shapes", "graphs")] == [2, 2]
    assert len(list(home.glob("cache/scenes-*"))) == 1
    assert volparts.load(home / "coarse/model").checkpoint.shapes.spaces[0][0].mean.shape == (32,)


def test_an_earlier_model_is_never_overwritten(home, first, capsys):
    before = weights(first)
    assert train(home, "first", "seed=5") == 2
    assert "differs in `seed`" in capsys.readouterr().err
    assert weights(first) == before


def test_a_stopped_run_resumes_from_its_last_epoch(home, first, capsys):
    shutil.copytree(first, home / "stopped", ignore=shutil.ignore_patterns("model"))
    assert train(home, "stopped") == 0
    assert "Epoch 0" not in capsys.readouterr().out
    assert weights(home / "stopped") == weights(first)


def test_the_cue_task_gives_a_whole_model(home, first, tiny_backbone):
    assert train(home, "cues", "task=cues", "cues=learned", f"backbone={tiny_backbone}", "cue_network.epochs=3") == 0
    model = volparts.load(home / "cues/model", backbone=tiny_backbone)
    assert model(stage(posed("cuboid")).image).camera.size == (256, 256)
    assert model.checkpoint.cue_network.description["channels"] == 64


@pytest.mark.parametrize(
    "argument",
    ["task=nothing", "T=1", "crf.scenez=3", "crf.batch=0", "vocabulary=none", "renderer=gl", "trainer.speed=9"],
)
def test_a_wrong_call_starts_nothing(home, argument):
    assert train(home, "wrong", argument) == 2
    assert not (home / "wrong").exists()


def numbered(index):
    return {"index": torch.tensor(index)}


def test_worker_processes_fill_the_cache(tmp_path):
    Records(tmp_path, 40, numbered).prepare("", workers=2)
    assert [int(Records(tmp_path, 40, None)[index]["index"]) for index in range(40)] == list(range(40))


def test_cache_folders_follow_settings_and_code(tmp_path):
    keys = [(("asv",), 64), (("asv",), 32), (("asv", "crf"), 64), (("asv",), 64)]
    assert len({cache_folder(tmp_path, "data", code, T=T) for code, T in keys}) == 3
