"""`volparts train`, from an empty folder."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import hydra
import numpy as np
import pytest
import torch
from staging import BOX_AND_BALL, crf_of, faces_from, from_cues, labelled_photos, perfect_cues, posed, stage

import volparts
import volparts.cli.arguments
from volparts.cli import main
from volparts.common.paths import CHECKPOINTS, CONFIGS
from volparts.crf import Labelings
from volparts.crf.features import TABLES
from volparts.cues import CueBatch, View
from volparts.cues.decoder import Decoder
from volparts.data.cache import VERSIONS, Samples, cache_folder, read_sample
from volparts.data.synthetic import render_scene
from volparts.experiments.evaluation import true_faces
from volparts.experiments.training.crf.graphs import find_cycles
from volparts.experiments.training.crf.scenes import Seen
from volparts.experiments.training.crf.train import _scene_numbers
from volparts.experiments.training.cues.data import augment
from volparts.experiments.training.cues.solid_losses import depth_losses
from volparts.experiments.training.loop import StaggeredBatches
from volparts.io.checkpoints import load_cue_network
from volparts.io.photos import open_photo
from volparts.vocabulary import load_vocabulary

VOCABULARY = """
block: {section: square, size: {x: [0.3, 1], y: [0.3, 1], z: [0.3, 1]}}
ball: {section: circle, profile: round, size: {x: 1, y: 1, z: 1}}
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    (folder / "mine.yaml").write_text(VOCABULARY)
    return folder


def call(home, output, *arguments):
    places = [f"vocabulary={home / 'mine.yaml'}", f"cache={home / 'cache'}", f"output={home / output}"]
    small = ["crf.scenes=13", "crf.calibration_scenes=1", "crf.test_scenes=1", "inference.refinement_steps=2"]
    usual = {
        own.split("=")[0]: own for own in ["cues=classic", "device=cpu", "renderer=torch", *places, *small, *arguments]
    }
    return ["train", "experiment=smoke", *usual.values()]


def train(*arguments):
    return main(call(*arguments))


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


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
    assert "truth_survives_pruning" in json.loads((first / "metrics.json").read_text())["validation"]


def test_the_model_names_the_users_own_volumes_and_records_no_paths_of_the_run(home, first):
    assert train(home, "longer", "crf.scenes=40", "crf.epochs=20", "crf.calibration_scenes=0") == 0
    model = volparts.load(home / "longer/model", threshold=0.01)
    assert model.volumes == ["block", "ball"]
    for name, shown in {"ball": posed("ellipsoid", fractions=(0.5,) * 5), "block": posed("cuboid")}.items():
        scene = stage(shown)
        (cues,), faces = model.front_end([View(scene.image, scene.camera)]), true_faces(scene.parts).masks
        assert (
            from_cues(scene, cues, model.checkpoint, faces_from(model.checkpoint, faces)).scene.parts[0].volume == name
        )
    assert str(first) not in (first / "model" / "model.json").read_text()


def test_no_file_of_a_run_holds_an_absolute_path(home, first):
    files = [path for path in first.rglob("*") if path.is_file()]
    assert first / "training/parts/last.ckpt" in files
    assert [path for path in files if str(home).encode() in path.read_bytes()] == []


def test_the_same_seed_gives_the_same_weights_from_the_cache(home, first):
    cached = {path: path.stat().st_mtime_ns for path in (home / "cache").rglob("*.safetensors")}
    assert train(home, "sweep", "-m", "seed=0,1") == 0
    same, other = sorted(home.glob("sweep/*seed=*"))
    assert weights(same) == weights(first) != weights(other)
    assert cached == {path: path.stat().st_mtime_ns for path in (home / "cache").rglob("*.safetensors")}


def test_another_T_rebuilds_the_spaces_but_not_the_scenes(home, first):
    assert train(home, "coarse", "T=16") == 0
    assert [len(list(home.glob(f"cache/{kind}-*"))) for kind in ("shapes", "graphs", "views", "scenes")] == [2, 4, 2, 2]
    assert volparts.load(home / "coarse/model").checkpoint.aspects.spaces[0][0].mean.shape == (32,)


def test_an_earlier_model_is_never_overwritten(home, first, capsys):
    before = weights(first)
    assert train(home, "first", "seed=5") == 2
    assert "differs in `seed`" in capsys.readouterr().err
    assert weights(first) == before


def test_a_stopped_run_resumes_from_its_last_epoch(home, first, capsys):
    shutil.copytree(first, home / "stopped", ignore=shutil.ignore_patterns("model", "metrics.json"))
    assert train(home, "stopped") == 0
    assert "Epoch 0" not in capsys.readouterr().out
    assert weights(home / "stopped") == weights(first)


def test_staggered_batches_show_each_scene_equally_often_and_bring_new_ones_in_evenly():
    batches, epochs = StaggeredBatches([range(0, 2000, 2), range(1, 2000, 2)], 8, 0, None, epochs=10), []
    for epoch in range(10):
        batches.set_epoch(epoch)
        own = list(batches)
        assert len(own) == len(batches) and all(len({i % 2 for i in batch}) == 1 for batch in own)
        epochs.append([index for batch in own for index in batch])
    assert torch.tensor(epochs).flatten().bincount().tolist() == [10] * 2000
    fresh = torch.tensor([len(set().union(*epochs[:count])) for count in range(11)]).diff()
    assert fresh[1:-1].tolist() == pytest.approx([200] * 8, abs=45)


def test_an_augmented_example_keeps_its_maps_on_its_picture():
    # On a ball, the normals point away from the centre.
    y, x = torch.meshgrid(torch.arange(64) - 27.5, torch.arange(80) - 33.5, indexing="ij")
    ball, normals = x.hypot(y) < 14, torch.stack([x, y, x * 0])[:, ::2, ::2].to(torch.int8)
    batch = {"image": 255 * ball.expand(1, 3, -1, -1), "edges": ball[None, None], "masks": ball[None, None, ::2, ::2]}
    centres = set()
    for _ in range(12):
        own = augment(batch | {"normals": normals[None, None], "up": normals[None, :, ::2, ::2]})
        assert own["image"].shape == (1, 3, 48, 64) and torch.equal(own["image"][0].mean(0) > 100, own["edges"][0, 0])
        centre = own["edges"][0, 0].nonzero().float().mean(0)
        pixels = own["masks"][0, 0].nonzero()
        outward = (2 * pixels + 0.5 - centre).flip(1)
        torch.testing.assert_close(own["normals"][0, 0, :2, *pixels.T].T.float(), outward, atol=1.5, rtol=0)
        assert own["up"][0, 0, 0, 0] < 0 < own["up"][0, 0, 0, -1]
        centres.add(tuple(centre.tolist()))
    assert len(centres) > 6 and normals[0, 0, 0] < 0


@pytest.fixture(scope="module")
def learned(home, first, tiny_backbone):
    """The arguments that go on from a model with its own cue network."""
    cues = ["cues=learned", f"backbone={tiny_backbone}"]
    assert train(home, "cues", "task=cues", *cues, "cue_network.epochs=3") == 0
    return [*cues, f"checkpoint={home / 'cues/model'}"]


def test_the_cue_task_gives_a_whole_model(home, learned, tiny_backbone):
    model = volparts.load(home / "cues/model", backbone=tiny_backbone)
    assert model(stage(posed("cuboid")).image).camera.size == (256, 256)
    assert model.checkpoint.cue_network.description["channels"] == 64

    further = ["cue_network.further=true", "cue_network.learning_rate=1e-5"]
    assert train(home, "further", "task=cues", *learned, "seed=1", *further) == 0
    before, after = model.checkpoint.cue_network, load_cue_network(home / "further/model")
    assert after.description["earlier"] == [before.description["config"]]
    assert 0 < (after.decoder.trunk[0].matrix - before.decoder.trunk[0].matrix).abs().max() < 0.002
    old, new = (read_sample(path)["image"] for path in home.glob("cache/cue-scenes-*/cues-*/000000.safetensors"))
    assert not torch.equal(old, new)


def test_a_network_that_gains_a_trait_starts_from_those_that_it_had():
    old, new = (Decoder(8, 20, traits, 8).eval() for traits in (["joint", "bent"], ["glossy", "bent", "joint"]))
    assert not new.start_from(old) and old.start_from(old)
    images, tokens = torch.rand(1, 3, 32, 32), torch.randn(1, 2, 2, 8)
    found = new(images, tokens)
    assert found.pop("glossy").shape == (1, 8, 8)
    torch.testing.assert_close(found, old(images, tokens))


def test_the_depth_losses_forgive_a_shift_of_the_picture_and_the_shape_that_of_an_object():
    objects = (torch.arange(32) // 11).expand(1, 32, 32)
    depth = 0.1 * torch.rand(1, 32, 32)

    def losses(found):
        return depth_losses(
            {"depth": found, "log_shape_spread": 0 * found, "log_distance_spread": 0 * found}, depth, objects
        )

    shifted, apart, flat = losses(depth + 3), losses(depth + 0.1 * objects), losses(0 * depth)
    assert max(shifted["distance"], shifted["shape"], apart["shape"], apart["slopes"]) < 1e-3
    assert min(apart["distance"], flat["shape"], flat["slopes"]) > 0.1


@pytest.mark.parametrize(
    "argument",
    [
        "task=nothing",
        "task=cues",
        "T=1",
        "crf.scenez=3",
        "crf.batch=0",
        "vocabulary=none",
        "renderer=gl",
        "trainer.speed=9",
        "features.colour=false",
        "spaces.views=10000000",
        "data=none.json",
        "crf.objective=end_to_end",
        "T=many",
        "task=all",
    ],
)
def test_a_wrong_call_starts_nothing(home, argument):
    assert train(home, "wrong", argument) == 2
    assert not (home / "wrong").exists()


@pytest.mark.parametrize("launcher", ["trainer.devices", "torchrun"])
def test_two_processes_give_the_loss_of_one(home, first, launcher):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    before, after = (torchrun, []) if launcher == "torchrun" else ([], ["trainer.devices=2", "trainer.strategy=ddp"])
    subprocess.run([sys.executable, *before, "-m", "volparts", *call(home, launcher, *after)], check=True, timeout=600)
    losses = [metrics(run)["validation"]["val_loss"] for run in (first, home / launcher)]
    assert losses[1] == pytest.approx(losses[0], rel=2e-3)


def test_two_tasks_of_srun_give_the_loss_of_one(home, first):
    """With what `srun --ntasks=2` sets, which lacks the SLURM_NTASKS_PER_NODE that Lightning asks for."""
    step = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
    step |= {"SLURM_STEP_NODELIST": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "volparts", *call(home, "srun")]
    tasks = [subprocess.Popen(command, env=os.environ | step | {"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in "01"]
    assert [task.wait(600) for task in tasks] == [0, 0]
    losses = [metrics(run)["validation"]["val_loss"] for run in (first, home / "srun")]
    assert losses[1] == pytest.approx(losses[0], rel=2e-3)


def test_training_that_is_terminated_does_not_look_finished(home, first):
    process = subprocess.Popen([sys.executable, "-m", "volparts", *call(home, "terminated", "crf.epochs=5000")])
    deadline = time.monotonic() + 300
    while process.poll() is None and not (home / "terminated/training/parts/last.ckpt").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    process.terminate()
    assert process.wait(120) == -signal.SIGTERM and not (home / "terminated/metrics.json").exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_sweep_goes_on_past_a_failed_job_and_is_summarised(home, first, launcher):
    sweep = call(home, launcher, "-m", f"hydra/launcher={launcher}", "crf.batch=0,4")
    assert subprocess.run([sys.executable, "-m", "volparts", *sweep], timeout=600).returncode == 1
    assert main(["summarize", str(home / launcher), "metrics=val_loss"]) == 1
    summary = (home / launcher / "summary.md").read_text()
    assert f"| 1 | {metrics(first)['validation']['val_loss']:.3f} |" in summary
    assert "failed: crf.batch must be" in summary


def test_the_slurm_launcher_is_configured():
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        launcher = hydra.compose("train", ["hydra/launcher=slurm"], return_hydra_config=True).hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher") and launcher.cpus_per_task == 8


def test_a_finished_run_is_skipped(home, first):
    written = (first / "metrics.json").stat().st_mtime_ns
    assert train(home, "first") == 0
    assert (first / "metrics.json").stat().st_mtime_ns == written


def switched(home, switch):
    assert train(home, switch, switch) == 0
    return volparts.load(home / switch / "model", threshold=0.01).checkpoint


def test_without_distances_the_potentials_ignore_them(home, first):
    checkpoints = volparts.load(first / "model").checkpoint, switched(home, "features.distances=false")
    features = crf_of(checkpoints[0], stage(posed("cuboid")))[2]
    shift = torch.tensor([group == "distances" for group in TABLES["label"].values()])
    shifted = type(features)(*(cliques._replace(labels=cliques.labels + shift) for cliques in features))
    assert [torch.equal(own.potentials(features), own.potentials(shifted)) for own in checkpoints] == [False, True]


def test_without_pairs_a_part_is_one_face(home, first):
    checkpoints = volparts.load(first / "model").checkpoint, switched(home, "inference.pairs=false")
    assert [crf_of(own, stage(posed("cuboid")))[1][0].orders().max() for own in checkpoints] == [3, 1]
    assert checkpoints[0].potentials.parts[1].readout.any() and not checkpoints[1].potentials.parts[1].readout.any()


def test_without_the_crf_no_hypothesis_excludes_another(home, first):
    assert train(home, "alone", "inference.crf=false") == 0
    for run, exclusive in [("first", True), ("alone", False)]:
        model = volparts.load(home / run / "model")
        graph = model.analyse([open_photo(stage(posed("cuboid")).image)])[0].crops[0].graph
        labelings = Labelings(graph.circuit, torch.zeros(len(graph.orders()), 1))
        assert np.triu(graph.conflicts, 1).any()
        assert labelings.marginals().allclose(torch.tensor(0.5)) != exclusive


def test_compound_objects_can_be_left_out_of_the_scenes():
    vocabulary, kept = load_vocabulary("minimal"), _scene_numbers("parts", 8, compounds=False)

    def has_compound(number):
        objects = [part.object for part in render_scene(vocabulary, "parts", number, size=(96, 96)).parts]
        return len(set(objects)) < len(objects)

    assert len(kept) == 8 and not any(map(has_compound, kept))
    assert any(has_compound(number) for number in range(kept[-1]) if number not in kept)


def test_the_recipe_makes_every_weight_from_nothing_and_resumes(home, first, tiny_backbone, monkeypatch):
    recipe = [
        "task=all",
        "cues=learned",
        f"backbone={tiny_backbone}",
        "cue_network.epochs=3",
        "surfaces.validation_scenes=2",
    ]

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("volparts.experiments.training.tasks.train_surfaces", stop)
        assert train(home, "all", *recipe) == 130
    done = {path: path.stat().st_mtime_ns for path in home.glob("all/stages/**/*.safetensors")}
    assert done and train(home, "all", *recipe) == 0
    assert done == {path: path.stat().st_mtime_ns for path in done}

    for made, shipped in [("model", "learned"), ("classic", "classic")]:
        names = {path.name for path in (CHECKPOINTS / shipped).glob("[!.]*")}
        assert {path.name for path in (home / "all" / made).glob("[!.]*")} == names
        assert all(
            (home / "all" / made / name).read_bytes() != (CHECKPOINTS / shipped / name).read_bytes() for name in names
        )
        model = volparts.load(home / "all" / made, backbone=tiny_backbone)
        assert model.surfaces(stage(posed("cuboid")).image).shape == (256, 256)
    assert len(load_cue_network(home / "all/model").description["earlier"]) == 1
    assert {"rendered", "surfaces"} <= set(metrics(home / "all"))
    assert train(home, "all", *recipe, "seed=1") == 2


def test_trained_separately_the_likelihood_moves_only_the_selection_penalty(home, first, monkeypatch):
    monkeypatch.setattr("volparts.experiments.training.crf.module.PartModule._classifier_loss", lambda *_: 0)
    untaught = switched(home, "crf.objective=separate").potentials
    assert untaught.selection_penalty != 2 and not any(own.readout.any() for own in untaught.parts)
    monkeypatch.undo()
    assert train(home, "separate", "crf.objective=separate") == 0
    assert volparts.load(home / "separate/model").potentials.parts[0].readout.any()


def test_end_to_end_the_likelihood_trains_the_decoder_and_the_potentials(home, learned, tiny_backbone):
    assert train(home, "together", *learned, "crf.objective=end_to_end") == 0
    before, after = (volparts.load(home / name / "model", backbone=tiny_backbone) for name in ("cues", "together"))
    old, new = (model.front_end.decoder for model in (before, after))
    assert 0 < (new.trunk[0].matrix - old.trunk[0].matrix).abs().max() < 0.002
    assert all(map(torch.equal, old.buffers(), new.buffers()))
    earlier = torch.load(home / "together/training/parts/last.ckpt")["state_dict"]["potentials.selection_penalty"]
    assert 0 < (after.potentials.selection_penalty - earlier).abs() < 0.01


def test_annotated_photos_teach_alone_and_unlisted_objects_are_no_negatives(home, first):
    manifest = labelled_photos(home / "photos", 8, {"cuboid": "block"})
    assert train(home, "annotated", f"data={manifest}", f"test={manifest}", f"cache={home / 'own'}") == 0
    assert metrics(home / "annotated")["photos"]["parts"] == 8
    config = volparts.load(home / "annotated/model").checkpoint.config
    assert config["data"] == config["test"] == ["manifest"]  # and not its folder's name
    assert json.loads((home / "annotated/config.json").read_text())["data"] == ["photos"]
    scenes = [
        Seen.unpack(read_sample(path), load_vocabulary(home / "mine.yaml")) for path in home.glob("own/photos-*/*")
    ]
    assert len(scenes) == 8 and not any(scene.complete for scene in scenes)

    # The picture holds a box and a ball, and only the box is listed.
    checkpoint, scene = volparts.load(first / "model").checkpoint, stage(*BOX_AND_BALL)
    seen = Seen(View(scene.image, scene.camera), perfect_cues(scene), scene.parts[:1], False)
    cues = CueBatch.of([seen.cues] * 2, torch.device("cpu"))
    listed, whole = find_cycles([seen, seen._replace(complete=True)], cues, checkpoint.aspects, checkpoint.settings)
    assert len(listed.masks) and not (listed.masks & scene.parts[1].visible).any()
    assert (whole.masks & scene.parts[1].visible).any()


def test_rendered_scenes_and_photos_mix(home, first):
    assert train(home, "mixed", f"data=[rendered,{labelled_photos(home / 'few', 2, {'cuboid': 'block'})}]") == 0
    assert weights(home / "mixed") != weights(first)


def test_the_surfaces_task_learns_from_depth(home, first):
    manifest, task = (
        labelled_photos(home / "rgbd", 8),
        ["task=surfaces", "surfaces.features=paper", "surfaces.superpixels=colour", "surfaces.epochs=10"],
    )
    assert train(home, "surfaces", *task, f"data={manifest}", f"checkpoint={first / 'model'}") == 0
    found = metrics(home / "surfaces")["surfaces"]
    assert found["accuracy"] > found["shares"]["peak"] > 0


def test_a_labeller_on_the_cues_learns_from_photos(home, learned, tiny_backbone):
    manifest = labelled_photos(home / "depths", 8)
    assert train(home, "adapted", "task=surfaces", *learned, "surfaces.epochs=10", f"data={manifest}") == 0

    # The stored model gives the figure that training reported.
    scoring = [f"checkpoint={home / 'adapted/model'}", f"backbone={tiny_backbone}", f"output={home / 'scores'}"]
    manifest.write_text(
        json.dumps(
            [
                record | {"split": "train" if n < 7 else "test"}
                for n, record in enumerate(json.loads(manifest.read_text()))
            ]
        )
    )
    assert main(["evaluate", str(manifest), "task=surfaces", *scoring]) == 0
    reported, scored = metrics(home / "adapted")["surfaces"], metrics(home / "scores")
    assert scored["images"] == 1 and scored["accuracy"] == pytest.approx(reported["accuracy"], abs=0.05)
    assert reported["accuracy"] > reported["majority_baseline"]


def test_the_settings_of_another_task_do_not_make_another_run(home, first):
    assert train(home, "first", "surfaces.ridge=1") == 0


def numbered(index):
    return {"index": torch.tensor(index)}


def test_worker_processes_fill_the_cache(tmp_path):
    Samples(tmp_path, 40, numbered).prepare("", workers=2)
    assert [int(Samples(tmp_path, 40, None)[index]["index"]) for index in range(40)] == list(range(40))


def test_cache_folders_follow_settings_and_versions(tmp_path, monkeypatch):
    before = cache_folder(tmp_path, "graphs", T=64)
    monkeypatch.setitem(VERSIONS, "surfaces", 99)
    assert cache_folder(tmp_path, "graphs", T=64) == before != cache_folder(tmp_path, "graphs", T=32)
    monkeypatch.setitem(VERSIONS, "graphs", 99)
    assert cache_folder(tmp_path, "graphs", T=64) != before
