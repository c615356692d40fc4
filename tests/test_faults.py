"""Batches: workers, shares, stops and starts."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
import torch
from PIL import Image
from staging import posed, stage

import volparts
from volparts.cli import main
from volparts.cli.arguments import compose_config
from volparts.cli.batch import worker
from volparts.cli.batch.failures import Failure
from volparts.cli.batch.pool import work_through
from volparts.cli.batch.worker import Job
from volparts.common.ranks import Rank, launched_rank, usable_cores

CALL = ["infer", "in", "cues=classic", "refinement_steps=0", "side=64", "output=in/out"]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    picture = Image.fromarray(stage(posed("ellipsoid")).image).reduce(4)
    for number in range(6):
        picture.save(f"in/{number}.png")
    return picture


def stamps():
    return {path.name: path.stat().st_mtime_ns for path in sorted(Path("in/out").glob("*.png.json"))}


def redone(*settings):
    before = stamps()
    assert main([*CALL, *settings]) == 0
    return [name for name, stamp in stamps().items() if before.get(name) != stamp]


def test_only_what_is_missing_or_stale_is_done_again(photos):
    assert len(redone()) == 6 and redone() == redone("overlay=false") == []
    os.remove("in/out/1.png.overlay.jpg")
    photos.rotate(90).save("in/2.png")
    photos.save("in/out/not an input.png")
    assert redone() == ["2.png.json"] and Path("in/out/1.png.overlay.jpg").exists()
    assert len(redone("fov=30", "overlay=false")) == 6 and len(list(Path("in/out").glob("*.jpg"))) == 6
    assert len(redone("fov=30", f"checkpoint={Path(__file__).parent / 'stored' / 'model'}")) == 6


def test_a_photo_that_goes_bad_keeps_its_result_and_is_listed_until_it_is_mended(photos):
    redone()
    Path("in/3.png").write_bytes(b"")
    assert main(CALL) == 1
    assert "3.png.json" in stamps() and "3.png,not an image" in Path("in/out/failures.csv").read_text()
    photos.save("in/3.png")
    assert redone() == [] and "3.png" not in Path("in/out/failures.csv").read_text()


def test_no_input_and_no_foreign_file_is_overwritten(photos):
    photos.save("in/0.png.overlay.jpg")
    Path("in/1.png.json").write_text("my notes")
    before = {path: path.read_bytes() for path in Path("in").iterdir()}
    assert main([*CALL, "in/0.png.overlay.jpg", "output=in"]) == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(list(Path("in").rglob("*.json"))) == 8


def test_a_full_disk_stops_the_run_leaves_no_half_file_and_is_got_over(photos, monkeypatch, capsys):
    write, room = Path.write_bytes, [6]  # a photo takes two

    def filling(path, content):
        room[0] -= 1
        write(path, content if room[0] > 0 else content[:9])
        if room[0] <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        assert main(CALL) == 1
    assert "No space left" in capsys.readouterr().err and len(list(Path("in/out").glob("*.*"))) == 5
    assert len(redone()) == 4


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_worker_and_the_same_command_finishes_it(photos, stop):
    for number in range(6, 60):
        photos.save(f"in/{number}.png")
    # A shell starts a background job with SIGINT ignored, which the child would inherit.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "volparts", *CALL, "workers=1"]
    process = psutil.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed)
    deadline = time.monotonic() + 300
    while len(stamps()) < 3 and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    workers = process.children()
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate(timeout=120)[1]  # which waits for all who hold the pipe
    assert workers and process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert 0 < len(redone("workers=0")) < 60 == len(stamps())
    assert all(volparts.Scene.load(f"in/out/{name}").made_from for name in stamps())


class Fragile:
    """A task that one item kills. After another, the process's device fails every call, as CUDA does."""

    def __init__(self, config):
        pass

    def __call__(self, items):
        if "dies" in items:
            os.kill(os.getpid(), signal.SIGKILL)
        if "faults" in items:
            torch.ones = Mock(side_effect=RuntimeError("CUDA error: an illegal memory access"))
        return [torch.ones(1).item() / item for item in items]


class Stillborn:
    def __init__(self, config):
        os._exit(3)


def in_fours(*_):
    """Return the capacity of a worker on a GPU."""
    return worker.Capacity(workers=1, batch=4)


def job(task, workers):
    return Job(f"test_faults:{task}", compose_config("infer", [f"workers={workers}", "device=cpu"]))


@pytest.mark.parametrize("capacity", [worker.capacity, in_fours])
def test_a_dead_worker_or_a_bad_item_costs_only_that_item(capacity, monkeypatch):
    monkeypatch.setattr("volparts.cli.batch.pool.capacity", capacity)
    items = [1, 2, "dies", 4, 5, 0, *range(8, 30)]
    results = dict(work_through(job("Fragile", 2), items, ""))
    assert "worker process died" in results.pop(2).cause and "division by zero" in results.pop(5).cause
    assert results == {index: 1 / item for index, item in enumerate(items) if index not in (2, 5)}
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_process_that_loses_its_device_is_replaced_and_does_not_drain_the_queue(workers, monkeypatch):
    monkeypatch.setattr("volparts.cli.batch.pool.capacity", in_fours)
    monkeypatch.setattr(torch, "ones", torch.ones)  # so that this process gets it back
    items = [*range(1, 6), "faults", *range(7, 30)]
    results = dict(work_through(job("Fragile", workers), items, ""))
    assert results.pop(5) == Failure("its worker process lost its device: CUDA error: an illegal memory access")
    assert results == {index: 1 / item for index, item in enumerate(items) if index != 5}
    assert not multiprocessing.active_children()


def test_a_worker_that_cannot_start_stops_the_run_with_its_exit_code():
    with pytest.raises(OSError, match="loaded the model, a worker process died with exit code 3"):
        list(work_through(job("Stillborn", 1), [1], ""))


@pytest.mark.parametrize(
    "launcher", [["joblib", "hydra.launcher.n_jobs=2"], ["submitit_local"]], ids=lambda own: own[0]
)
def test_a_launchers_job_can_start_workers_and_leaves_no_absolute_path(photos, tmp_path, launcher):
    sweep = [*CALL, "-m", "workers=1", f"hydra/launcher={launcher[0]}", *launcher[1:]]
    subprocess.run([sys.executable, "-m", "volparts", *sweep], check=True, timeout=300)
    assert len(list(Path("in/out").glob("*/*.png.json"))) == 6
    files = filter(Path.is_file, Path("in/out").rglob("*"))
    assert [file for file in files if tmp_path.name.encode() in file.read_bytes()] == []


def test_compiled_code_runs_where_no_cache_can_be_written(tmp_path):
    # A file in the place of each folder stops root too.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    (tmp_path / "loop.py").write_text("from volparts.common.host import compiled\nprint(compiled(lambda n: n + 1)(1))")
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    command = [sys.executable, tmp_path / "loop.py"]
    assert subprocess.check_output(command, env=os.environ | homes, text=True, timeout=300) == "2\n"


def test_a_worker_gives_the_results_of_the_main_process(photos, monkeypatch):
    Path("many").mkdir()
    for number in range(14):
        photos.rotate(25 * number).save(f"many/{number}.png")
    monkeypatch.setattr("volparts.cli.batch.pool.capacity", in_fours)
    for workers in (0, 1):
        assert main(["infer", "many", "cues=classic", "threshold=0.05", f"workers={workers}", f"output={workers}"]) == 0
    alone, shared = ([volparts.Scene.load(f"{folder}/{n}.png.json").parts for n in range(14)] for folder in (0, 1))
    assert any(alone)
    for first, second in zip(alone, shared, strict=True):
        assert [part.presence for part in second] == pytest.approx([part.presence for part in first], abs=0.02)


def test_an_unreadable_photo_does_not_break_up_its_batch(photos, monkeypatch):
    Path("in/0.jpg").write_text("no picture")
    batches, infer = [], volparts.Model.infer
    monkeypatch.setattr(volparts.Model, "infer", lambda *call: batches.append(call[1]) or infer(*call))
    assert main(CALL) == 1
    assert len(batches) == 1 and len(batches[0]) == len(stamps()) > 1


@pytest.mark.parametrize(
    ("device", "per_node", "cores", "gigabytes", "photos", "workers"),
    [
        ("auto", 1, 32, 80, 10_000, 16),
        ("cuda:2", 1, 16, 80, 10_000, 8),
        ("auto", 4, 4, 80, 10_000, 2),
        ("cuda:0", 1, 16, 6, 10_000, 1),
        ("cuda:0", 1, 16, 80, 600, 2),
    ],
)
def test_as_many_workers_share_each_gpu_as_its_cores_its_memory_and_the_photos_allow(
    monkeypatch, device, per_node, cores, gigabytes, photos, workers
):
    monkeypatch.setattr("volparts.common.devices.choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 1e9))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=512e9))
    monkeypatch.setattr(worker, "launched_rank", lambda: Rank(per_node=per_node))
    monkeypatch.setattr(worker, "usable_cores", lambda: cores)
    assert worker.capacity(compose_config("infer", [f"device={device}"]), photos) == (workers, 256)


def test_running_out_of_gpu_memory_shrinks_the_batch_until_there_is_room_again(photos):
    model = volparts.load(cues="classic", side=64, refinement_steps=0)
    room, sizes = [2], []

    def watch(_, arguments):
        if len(arguments[0]) > room[0]:
            raise torch.OutOfMemoryError
        sizes.append(len(arguments[0]))

    model.front_end.register_forward_pre_hook(watch)
    assert len(model([photos] * 7)) == sum(sizes) == 7
    room[0] = 8
    model([photos] * 72)
    assert sizes[-1] == 8


SHARES = {
    "shard": lambda rank: {},
    "torchrun": lambda rank: {
        "TORCHELASTIC_RUN_ID": "x",
        "RANK": rank,
        "WORLD_SIZE": 4,
        "LOCAL_RANK": rank % 2,
        "LOCAL_WORLD_SIZE": 2,
    },
    "srun": lambda rank: {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": rank, "SLURM_NTASKS": 4},
}


@pytest.mark.parametrize("launcher", SHARES)
def test_shares_do_each_photo_exactly_once(photos, monkeypatch, capsys, launcher):
    done = []
    for rank in range(4):
        for name, value in SHARES[launcher](rank).items():
            monkeypatch.setenv(name, str(value))
        done += redone(*[f"shard={rank}/4"] * (launcher == "shard"))
        assert f"Share {rank}/4: {2 if rank < 2 else 1} of 6 photos" in capsys.readouterr().out
    assert sorted(done) == [f"{number}.png.json" for number in range(6)]


@pytest.mark.parametrize("allowed", [8, 32])
def test_a_task_of_srun_gets_its_share_of_the_cores_whether_slurm_has_bound_it_or_not(monkeypatch, allowed):
    monkeypatch.setattr("volparts.common.ranks.allowed_cores", lambda: allowed)
    for name, value in {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 1, "SLURM_CPUS_ON_NODE": 32}.items():
        monkeypatch.setenv(name, str(value))
    assert usable_cores() == 8
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    assert usable_cores() == 6


def test_a_lone_process_in_a_slurm_allocation_does_everything(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert launched_rank() == Rank(0, 1)


def test_a_checkpoints_config_is_never_run(tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parent / "stored" / "model", tmp_path / "model"))
    index = json.loads((folder / "model.json").read_text())
    index["config"] = {"_target_": "os.mkdir", "path": str(tmp_path / "ran")}
    (folder / "model.json").write_text(json.dumps(index))
    assert volparts.load(folder).checkpoint.config == index["config"] and not (tmp_path / "ran").exists()
