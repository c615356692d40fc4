"""Commands replace and delete only their own, unchanged files, and give nothing away."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from staging import labelled_photos, posed, scene_of, stage

from volparts import Scene, VolpartsError
from volparts.cli import main
from volparts.common.files import remove_partials, write_atomically
from volparts.retrieval import read_index

QUICK = ["cues=classic", "refinement_steps=0", "side=64", "threshold=0.05"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("out").mkdir()
    for name, volume in {"a": "ellipsoid", "b": "cuboid"}.items():
        Image.fromarray(stage(posed(volume)).image).save(f"in/{name}.jpg", comment="at home")


def run(command, *arguments):
    return main([command, *QUICK, "output=out", *arguments])


def mine(*names):
    """Writes the user's files, and returns a test that they are still there."""
    for name in names:
        Path(name).write_text("mine")
    return lambda: all(Path(name).read_text() == "mine" for name in names)


def results(folder="out"):
    found = Path(folder).rglob("*.jpg.json")
    return {path.relative_to(folder).as_posix(): Scene.load(path).file for path in found}


def test_users_own_files_stay_and_every_output_is_still_written():
    kept = mine(*(f"out/{name}" for name in ("parts.csv", "report.html", "failures.csv", "a.jpg.obj", "b.jpg.glb")))
    for setting in ("fov=30", "fov=40"):
        assert run("infer", "in", "export=obj", setting) == 0 and kept()
    (diverted,) = Path("out").glob("*/a.jpg.obj")
    assert sorted(results()) == sorted([f"{diverted.parent.name}/a.jpg.json", "b.jpg.json"])
    assert "in/b.jpg" in Path("out/parts.2.csv").read_text()
    assert f"{diverted.parent.name}/a.jpg.overlay.jpg" in Path("out/report.2.html").read_text()


def test_an_edited_export_outlives_every_later_run(capsys):
    export = ["in/a.jpg", "known_length=0.1,0,z", "export=urdf"]
    assert run("infer", *export) == 0
    kept = mine("out/a.jpg.urdf")
    assert run("infer", *export) == run("infer", *export, "export=urdf,glb") == 0 and kept()
    assert run("infer", *export, "margin=0.01") == 1 and kept() and Path("out/a.jpg.glb").exists()
    assert "a.jpg.urdf has been changed" in capsys.readouterr().err
    assert run("infer", "in/a.jpg") == 0 and kept() and not Path("out/a.jpg.glb").exists()
    assert run("infer", *export) == 1 and kept()


def test_an_edited_result_is_not_replaced():
    assert run("infer", "in") == 0
    scene = Scene.load("out/a.jpg.json")
    scene.parts[0].volume = "cylinder"
    scene.save("out/a.jpg.json")
    assert (run("infer", "in"), run("infer", "in", "fov=30")) == (0, 1)
    assert Scene.load("out/a.jpg.json").parts[0].volume == "cylinder"


def test_no_other_command_replaces_a_users_file():
    photo, manifest = Path("in/a.jpg").read_bytes(), labelled_photos(Path("set"), 1)
    assert main(["vocabulary", "minimal", "output=in/a.jpg"]) == 2
    with pytest.raises(VolpartsError, match="not a result file"):
        scene_of().save("in/a.jpg")
    assert Path("in/a.jpg").read_bytes() == photo

    kept = mine("out/a.jpg.surfaces.jpg", "out/a.jpg.matches.jpg", "out/summary.png", "out/multirun.yaml")
    assert (
        run("surfaces", "in") == run("index", "in", "output=a.index") == run("search", "in/a.jpg", "index=a.index") == 0
    )
    assert run("evaluate", str(manifest)) == run("infer", "in/a.jpg", "-m") == 0 and kept()
    kept = mine("out/metrics.json", "out/a.jpg.matches.json")
    assert run("evaluate", str(manifest)) == run("search", "in/a.jpg", "index=a.index") == 2 and kept()


def test_two_runs_at_once_keep_the_results_of_both():
    for folder in "xy":
        Path(folder).mkdir()
        for number in range(12):
            shutil.copy("in/a.jpg", f"{folder}/{number}.jpg")
    command = [sys.executable, "-m", "volparts", "infer", ".", *QUICK, "output=../out"]
    runs = [subprocess.Popen(command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}) for folder in "xy"]
    assert [own.wait(300) for own in runs] == [0, 0]
    assert len({Scene.load(Path("out", name)).path_digest for name in results()}) == 24


def test_the_files_of_a_moved_photo_go_and_those_of_a_deleted_one_stay():
    assert run("infer", "in") == run("surfaces", "in") == 0
    os.rename("in/a.jpg", "in/c.jpg")
    os.remove("in/b.jpg")
    assert run("infer", "in") == run("surfaces", "in") == 0
    assert results() == {"b.jpg.json": "in/b.jpg", "c.jpg.json": "in/c.jpg"} and not list(Path("out").glob("a.*"))
    shutil.copytree("in", "another disk")
    shutil.rmtree("in")
    assert run("infer", "another disk") == 0
    assert results() == {"b.jpg.json": "in/b.jpg", "c.jpg.json": "another disk/c.jpg"}


def test_a_run_that_fails_leaves_the_earlier_results():
    assert run("infer", "in/a.jpg") == 0
    assert run("infer", "in/a.jpg", "K=1,1,0.5,0.5") == 1 and results()
    os.rename("in", "away")
    assert run("infer", "in/a.jpg") == 1 and results()


def test_an_index_that_moves_with_its_photos_is_not_doubled(monkeypatch):
    assert run("index", "in", "output=out/a.index") == 0
    for folder in ("in", "out"):
        os.renames(folder, f"moved/{folder}")
    monkeypatch.chdir("moved")
    assert run("index", "in", "output=out/a.index") == 0 and len(read_index(Path("out/a.index")).photos) == 2


def test_a_copy_of_a_whole_project_goes_on_in_place(monkeypatch):
    assert run("infer", "in") == 0
    for folder in ("in", "out"):
        shutil.copytree(folder, f"copy/{folder}")
    monkeypatch.chdir("copy")
    assert run("infer", "in") == 0 and sorted(results()) == ["a.jpg.json", "b.jpg.json"]


def test_search_leaves_out_photos_that_have_gone_unless_all_have():
    def matches():
        assert run("search", "query.jpg", "index=a.index") == 0
        return sorted({own["file"] for own in json.loads(Path("out/query.jpg.matches.json").read_text())["matches"]})

    shutil.copy("in/a.jpg", "query.jpg")
    assert run("index", "in", "output=a.index") == 0
    os.rename("in/a.jpg", "in/c.jpg")
    assert matches() == ["in/b.jpg"]
    assert run("index", "in", "output=a.index") == 0
    assert matches() == [photo["file"] for photo in read_index(Path("a.index")).photos] == ["in/b.jpg", "in/c.jpg"]
    shutil.rmtree("in")
    assert matches() == ["in/b.jpg", "in/c.jpg"]


def test_earlier_outputs_are_not_taken_for_photos():
    manifest = labelled_photos(Path("set"), 1)
    assert run("infer", "in", "output=in/old") == run("evaluate", str(manifest), "output=in/scores") == 0
    as_a_shell_expands_it = [str(path) for path in Path("in").rglob("*.jpg")]
    for inputs in (["in"], ["in/**/*.*g"], ["in/*.jpg", "in/old/*.json"], as_a_shell_expands_it):
        assert run("infer", *inputs) == 0 and sorted(results().values()) == ["in/a.jpg", "in/b.jpg"]


def test_what_a_killed_run_left_goes_and_a_live_one_loses_nothing(monkeypatch):
    assert run("infer", "in") == 0
    kept, left = mine("out/.mine.partial"), Path("out", f".{'0' * 32}.partial")
    left.touch()
    assert run("infer", "in") == 0 and kept() and not left.exists()

    write, sweeps = Path.write_bytes, [remove_partials]
    monkeypatch.setattr(
        Path, "write_bytes", lambda path, data: (write(path, data), sweeps and sweeps.pop()(path.parent))
    )
    write_atomically(Path("out/new"), b"whole")
    assert Path("out/new").read_bytes() == b"whole"


def test_no_output_holds_a_photos_metadata_or_a_path_that_was_not_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("in/bad.jpg").write_text("no photo")
    assert (
        run("infer", "~/in", "stages=true") == run("surfaces", "~/in") == run("index", "in", "output=out/a.index") == 1
    )
    assert run("search", "in/a.jpg", "index=out/a.index") == run("infer", "in/a.jpg", "-m") == 0
    for file in filter(Path.is_file, Path("out").rglob("*")):
        assert b"at home" not in file.read_bytes() and tmp_path.name.encode() not in file.read_bytes(), file


def test_reports_and_tables_hold_no_absolute_path_even_if_it_was_typed(tmp_path):
    Path("set.json").write_text(json.dumps([{"file": "in/a.jpg", "depth": "gone.png"}, {"file": "in/gone.jpg"}]))
    assert run("infer", str(tmp_path / "set.json"), "use_depth=true", "output=failed") == 1
    assert run("infer", str(tmp_path / "in")) == 0
    for name in ("out/parts.csv", "out/report.html", "failed/failures.csv", "failed/report.html"):
        assert "a.jpg" in Path(name).read_text("utf-8") and tmp_path.name not in Path(name).read_text("utf-8")
