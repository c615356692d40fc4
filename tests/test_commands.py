"""`volparts infer`, as people call it."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import yaml
from PIL import Image
from staging import posed, scene_of, stage

from volparts import VolpartsError
from volparts.cli import USAGE, main
from volparts.cli.arguments import split_arguments
from volparts.cues.backbone import fingerprint, locate_backbone
from volparts.parts import Ground

ROOT = Path(__file__).parents[1]


@pytest.fixture
def ball(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = Image.fromarray(stage(posed("ellipsoid")).image)
    picture.save("ball.png")
    return picture


def infer(*arguments):
    return main(["infer", "cues=classic", "refinement_steps=0", "output=out", *arguments])


def results(folder="out"):
    return [json.loads(path.read_text()) for path in sorted(Path(folder).rglob("*.json"))]


def test_each_photo_gets_a_result_an_overlay_and_its_stages(ball):
    assert infer("ball.png", "stages=true") == 0
    assert sorted(os.listdir("out")) == [".volparts", "ball.png.json", "ball.png.overlay.jpg", "ball.png.stages.jpg"]
    assert [part["volume"] for part in results()[0]["parts"]] == ["ellipsoid"]


def test_paths_work_as_people_type_them(ball):
    names = ["IMG (1).jpg", "café.jpg", "a,b.jpg", "a=b.jpg", "[1].jpg", "~nobody here.jpg", "output=x.jpg"]
    for name in names:
        ball.save(name)
    output = "2024_01/it's ${a}, (b)"
    assert infer("overlay=false", "report=false", f"output={output}", *names[:-1], "--", names[-1]) == 0
    assert sorted(os.listdir(output)) == sorted([".volparts", *(f"{name}.json" for name in names)])


def test_unreadable_files_get_one_line_each_and_the_rest_go_on(ball, capsys):
    Path("notes.jpg").write_text("not a photo")
    Path("cut.png").write_bytes(Path("ball.png").read_bytes()[:300])
    assert infer("notes.jpg", "gone.jpg", "cut.png", "ball.png") == 1
    lines = [line for line in capsys.readouterr().err.splitlines() if line.strip() and "Finding" not in line]
    assert [line.split(":")[0] for line in lines] == ["notes.jpg", "gone.jpg", "cut.png"]
    assert "not an image" in lines[0] and "No such file" in lines[1] and "truncated" in lines[2]
    assert len(results()) == 1


def test_photos_of_one_name_never_share_a_result(ball):
    for folder in "abc":
        Path(folder).mkdir()
        ball.save(f"{folder}/same.png")
    assert infer("a", "b") == infer("c") == infer("a", "b") == 0
    assert sorted(Path(result["image"]["file"]).parent.name for result in results()) == ["a", "b", "c"]


def test_one_relative_path_from_two_folders_is_two_photos(ball, monkeypatch):
    Path("elsewhere").mkdir()
    ball.save("elsewhere/ball.png")
    assert infer("ball.png") == 0
    monkeypatch.chdir("elsewhere")
    assert infer("ball.png", "output=../out") == 0
    assert [result["image"]["file"] for result in results("../out")] == ["ball.png"] * 2


def test_a_second_run_over_a_folder_does_not_read_its_own_overlays(ball):
    Path("._ball.png").write_bytes(b"\0")
    assert infer(".") == infer(".") == infer("*.png") == 0
    assert len(results()) == 1


def test_the_camera_comes_from_the_command_line_else_the_manifest(ball):
    record = {"file": "ball.png", "width": 256, "height": 256, "K": [[400, 0, 100], [0, 400, 120], [0, 0, 1]]}
    Path("manifest.json").write_text(json.dumps([record]))
    assert infer("manifest.json", "K=500,500,80,80") == 1  # a crop that could be a smaller picture must say so
    for arguments, row in [
        ([], [400, 0, 100]),
        (["K=500,500,80,80", "cropped=true"], [500, 0, 80]),
        (["fov=90"], [128, 0, 127.5]),
    ]:
        assert infer("manifest.json", *arguments) == 0
        assert results()[0]["camera"]["K"][0] == pytest.approx(row)
        assert results()[0]["camera"]["source"] == "given"


@pytest.mark.parametrize("size", [(1, 1), (3000, 20)])
def test_odd_sizes_are_no_failure(ball, size):
    ball.resize(size).save("odd.png")
    assert infer("odd.png", "stages=true") == 0


def test_a_box_or_point_outside_the_photo_fails_that_photo(ball, capsys):
    assert infer("ball.png", "box=30,30,220,220") == 0
    assert len(results()[0]["parts"]) == 1
    assert infer("ball.png", "point=900,10") == 1
    assert "holds no pixel" in capsys.readouterr().err


def test_the_ground_can_be_left_out_of_an_export(ball, monkeypatch):
    scene = replace(scene_of(posed("cuboid")), ground=Ground(np.array([0, -1.0, 0]), 1.0))
    monkeypatch.setattr("volparts.Model.scenes", lambda *_: [scene])
    for wanted in (True, False):
        assert infer("ball.png", "export=obj", "overlay=false", f"export_ground={wanted}", f"output={wanted}") == 0
        exported = Path(f"{wanted}/ball.png.obj").read_text()
        assert "cuboid" in exported and ("o ground" in exported) == wanted


def test_a_sweep_gives_each_job_its_own_folder(ball):
    assert infer("ball.png", "-m", "threshold=0.3,1") == 0
    assert [len(results(*Path("out").glob(f"*threshold={value}"))[0]["parts"]) for value in (0.3, 1)] == [1, 0]


def test_hydras_choice_and_glob_make_sweeps(ball):
    for name in ("a (1).png", "b.png"):
        ball.convert("L").point(lambda value: 255 * (value < 200)).save(name)
    assert infer("ball.png", "-m", "mask=choice('a (1).png', b.png)", "threshold=choice(0.3)") == 0
    assert len(results()) == 2
    for arguments, expected in [
        (["vocabulary=glob(*,exclude=geons)"], ["vocabulary='minimal','paper'"]),
        (["experiment=glob(*)", "test=glob(b*.png)"], ["experiment=ablation,smoke", "test=['b.png'],['ball.png']"]),
    ]:
        assert split_arguments("train", ["-m", *arguments]).overrides == expected
    assert split_arguments("infer", ["a.png", "-m", "point=[1,2],[3,4]"]).overrides == ["point=[1,2],[3,4]"]


@pytest.mark.parametrize("sweep", [[], ["-m"]])
def test_an_output_may_be_named_after_the_time(ball, sweep):
    assert infer("ball.png", "output=runs/${now:%Y}/${a}", *sweep) == 0
    assert len(results(f"runs/{time.localtime().tm_year}/${{a}}")) == 1


def test_hydras_quotes_and_chdir_leave_the_results_where_they_are_asked_for(ball):
    assert infer("ball.png", "-m", "output='my out'", "hydra.job.chdir=true") == 0 and len(results("my out")) == 1
    assert infer("ball.png", "-m", "threshold=0.3,0.6", "output=out/${threshold}") == 2


def test_cfg_prints_the_settings_and_runs_nothing(ball, capsys):
    assert main(["infer", "--cfg", "job", "threshold=0.25", "output=a, b"]) == 0
    assert yaml.safe_load(capsys.readouterr().out).items() >= {"threshold": 0.25, "output": "a, b"}.items()
    assert main(["train", "experiment=smoke", "--cfg=all"]) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert shown["crf"]["width"] == 16 and "launcher" in shown["hydra"] and os.listdir() == ["ball.png"]


def test_the_folder_that_download_prints_can_be_copied(tiny_backbone, tmp_path, capsys):
    (tmp_path / "snapshot").mkdir()
    for file in tiny_backbone.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(os.path.relpath(file, tmp_path / "snapshot"))
    assert main(["download", f"backbone={tmp_path / 'snapshot'}", f"cache={tmp_path / 'cache'}"]) == 0
    printed = capsys.readouterr().out.removeprefix("The backbone is in ").strip()
    copy = shutil.copytree(printed, tmp_path / "far" / "away", symlinks=True)
    assert fingerprint(locate_backbone(copy)) == fingerprint(tiny_backbone)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("ouput=x", "did you mean output"),
        ("--fast", "not an option"),
        ("K=1,2", "K must be fx,fy,cx,cy"),
        ("box=9,9,1,1", "x0 < x1"),
        ("point=5", "point must be x,y"),
        ("fov=wide", "fov=wide: Value 'wide'"),
        ("threshold=2", "threshold must be"),
        ("cues=best", "learned or classic"),
        ("device=cuda:99", "not available"),
        ("shard=2/2", "shard must be"),
        ("export=stl", "export must be"),
        ("export=urdf", "known_length=METRES"),
        ("known_length=1,0,w", "known_length must be"),
        ("depth=none.png", "no file none.png"),
        ("output=ball.png/x", "is a file"),
        ("checkpoint=nowhere", "not a checkpoint"),
        ("volume=cube", "not one of the model's volumes"),
        ("cues=glob(*)", "list its values"),
        ("lens=wide", "lens must be"),
        ("--cfg=mine", "invalid choice"),
    ],
)
def test_a_wrong_call_names_its_cause_and_writes_nothing(ball, capsys, argument, cause):
    assert infer("ball.png", argument) == 2
    assert cause in capsys.readouterr().err
    assert not Path("out").exists()


def test_offline_the_error_names_classic_cues_which_then_work(ball):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty", "HF_HUB_CACHE": "empty"}
    command = [sys.executable, ROOT / "infer.py", "ball.png", "output=out"]
    refused = subprocess.run(command, env=offline, capture_output=True, text=True, timeout=300)
    assert (refused.returncode, "cues=classic" in refused.stderr, Path("out").exists()) == (2, True, False)
    assert subprocess.run([*command, "cues=classic"], env=offline, timeout=300).returncode == 0


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (PermissionError(errno.EACCES, "Permission denied", "hub"), "Permission denied.*Set HF_HOME"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left.*Set HF_HOME"),
        (ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused"), "Connect and try again"),
    ],
)
def test_a_download_that_fails_blames_the_folder_or_the_network(monkeypatch, error, advice):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=error))
    with pytest.raises(VolpartsError, match=advice):
        locate_backbone()


def python(program):
    return subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, check=True, capture_output=True, text=True, timeout=300
    ).stdout


def test_help_and_wrong_calls_need_no_torch():
    wrong = [["infer", "a.jpg", "K=1"], ["infer", "a.jpg", "export=urdf"], ["train", "T=1"], ["train", "vocabulary=x"]]
    wrong += [
        ["evaluate", "none.json"],
        ["surfaces"],
        ["search", "a.jpg"],
        ["index", "a.jpg", "fov=0"],
        ["summarize", "x"],
    ]
    printed = python(
        "import sys; from volparts.cli import USAGE, main; [main([name, '--help']) for name in USAGE];"
        f"assert {{main(call) for call in {wrong}}} == {{2}}; assert 'torch' not in sys.modules"
    )
    assert printed.count("example: volparts") == len(USAGE)


def test_the_process_that_hands_out_photos_needs_no_torch():
    assert python("import sys, volparts.cli.commands.infer; print('torch' in sys.modules)") == "False\n"


def test_inference_needs_no_lightning():
    assert (
        python("import sys, volparts.cli.batch.parts, volparts.cli.batch.surfaces; print('lightning' in sys.modules)")
        == "False\n"
    )
