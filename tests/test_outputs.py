"""Commands replace only their own, unchanged files, delete none, and give nothing away."""

import hashlib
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
from volparts.common.files import digest_of, remove_partials, write_atomically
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


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


def indexed(path="a.index"):
    return [photo["file"] for photo in read_index(Path(path)).photos]


def test_exports_that_are_not_asked_for_again_stay_and_are_named_until_they_are_replaced(capsys):
    assert run("infer", "in/a.jpg", "known_length=0.2", "export=urdf,glb") == 0
    before = contents()
    assert run("infer", "in/a.jpg", "known_length=0.2") == 0
    assert "out of date" not in capsys.readouterr().err
    for _ in range(2):
        assert run("infer", "in/a.jpg") == 0
        said = capsys.readouterr().err
        assert "a.jpg.urdf is out of date" in said and "a.jpg.glb is out of date" in said
    assert {name for name, content in contents().items() if content == before[name]} >= {"a.jpg.urdf", "a.jpg.glb"}

    assert run("infer", "in/a.jpg", "export=glb") == 0
    assert contents()["a.jpg.glb"] != before["a.jpg.glb"]
    assert "a.jpg.glb" not in capsys.readouterr().err


def test_a_report_links_no_overlay_that_is_out_of_date_and_is_named_when_it_is_not_renewed(capsys):
    assert run("infer", "in") == run("infer", "in", "fov=30", "overlay=false") == 0
    assert Path("out/a.jpg.overlay.jpg").exists()
    assert "a.jpg.overlay.jpg" not in Path("out/report.html").read_text("utf-8")
    assert run("infer", "in/a.jpg") == 0
    assert "report.html is from an earlier run" in capsys.readouterr().err


def test_a_photo_that_has_gone_bad_keeps_its_files_but_leaves_reports_and_indexes(capsys):
    assert run("infer", "in") == run("index", "in", "output=a.index") == run("index", "out", "output=b.index") == 0
    before = contents()
    Path("in/a.jpg").write_bytes(b"")
    assert run("infer", "in") == 1
    assert "a.jpg.json is from an earlier run" in capsys.readouterr().err
    assert all(contents()[name] == before[name] for name in ("a.jpg.json", "a.jpg.overlay.jpg"))
    assert "a.jpg" not in Path("out/parts.csv").read_text()

    assert run("index", "in", "output=a.index") == 1
    assert run("index", "out", "output=b.index") == 0
    assert "a.jpg.json is out of date" in capsys.readouterr().out
    assert indexed("a.index") == indexed("b.index") == ["in/b.jpg"]


def test_a_failure_stays_listed_until_its_photo_is_done():
    def listed():
        return [line.split(",")[0] for line in Path("out/failures.csv").read_text("utf-8-sig").splitlines()[1:]]

    mine("=x.jpg", "y.jpg")
    assert run("infer", "=x.jpg") == 1
    assert run("infer", "in") == 0
    assert listed() == ["'=x.jpg"]
    assert run("infer", "y.jpg") == run("infer", "y.jpg") == 1
    assert listed() == ["'=x.jpg", "y.jpg"]
    shutil.copy("in/a.jpg", "=x.jpg")
    assert run("infer", "=x.jpg") == 0
    assert listed() == ["y.jpg"]
    shutil.copy("in/a.jpg", "y.jpg")
    assert run("infer", "in/../y.jpg") == 0
    assert listed() == []


def test_an_evaluation_or_a_search_that_finds_nothing_deletes_nothing(capsys):
    manifest = labelled_photos(Path("set"), 1)
    scoring = ["evaluate", str(manifest), "threshold=1"]
    assert run(*scoring) == run("index", "in", "output=a.index") == run("search", "in/a.jpg", "index=a.index") == 0
    (worst,) = Path("out/worst").glob("*.jpg")
    before = contents()
    Path("set/0.png").write_bytes(b"")
    assert run(*scoring) == 1
    assert run("search", "in/a.jpg", "index=a.index", "threshold=1") == 0
    said = capsys.readouterr().err
    for name in ("metrics.json", "summary.png", "a.jpg.matches.jpg"):
        assert contents()[name] == before[name] and f"{name} is from an earlier run" in said
    assert worst.exists() and f"{worst} is from an earlier run" in said


def test_a_photos_files_are_all_old_or_all_new_after_a_stop(monkeypatch):
    call = ["infer", "in/a.jpg", "export=obj"]
    assert run(*call, "fov=30") == 0
    old = contents()

    def stopping_at_the_result(step):
        def stand_in(path, *arguments):
            if path.name == "a.jpg.json":
                raise KeyboardInterrupt
            return step(path, *arguments)

        return stand_in

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", stopping_at_the_result(Path.write_bytes))
        assert run(*call, "fov=60") == 130
    assert contents() == old
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stopping_at_the_result(Path.replace))
        assert run(*call, "fov=60") == 130
    monkeypatch.setattr("volparts.Model.analyse", None)  # the files were committed, so they need no model
    assert run(*call, "fov=60") == 0
    assert [name for name, content in contents().items() if content == old[name]] == []


@pytest.mark.parametrize("damage", [b"", b"\xff\x00{"])
def test_damaged_hidden_records_block_no_photo(damage, capsys):
    assert run("infer", "in") == 0
    for record in Path("out/.volparts").iterdir():
        record.write_bytes(damage)
    assert run("infer", "in") == 0
    assert sorted(results()) == ["a.jpg.json", "b.jpg.json"]

    # Nothing now shows that its files are unchanged, so they are not replaced.
    assert run("infer", "in/a.jpg", "fov=30") == 1
    assert "so it is not replaced: move it" in capsys.readouterr().err
    for file in Path("out").glob("a.jpg.*"):
        file.unlink()
    assert run("infer", "in/a.jpg", "fov=30") == 0


def test_a_folder_whose_hidden_log_holds_only_digests_goes_on(capsys):
    """Version 0.4.0 wrote such logs, and a `made_from` of one digest."""
    assert run("infer", "in/a.jpg", "export=obj") == 0
    result = Path("out/a.jpg.json")
    result.write_text(json.dumps(json.loads(result.read_text()) | {"made_from": "0" * 24}))
    for name, content in contents().items():
        Path("out/.volparts", digest_of(name)).write_text(hashlib.sha256(content).hexdigest() + "\n")
    assert run("index", "out", "output=a.index") == 0 and indexed() == ["in/a.jpg"]
    assert run("infer", "in/a.jpg") == 0 and list(results()) == ["a.jpg.json"]
    assert Scene.load(result).made_from != "0" * 24
    assert "a.jpg.obj is out of date" in capsys.readouterr().err


def test_a_users_photo_that_is_named_like_an_output_is_a_photo():
    assert run("infer", "in", "output=in", "overlay=false") == 0
    names = ["a.jpg.overlay.jpg", "holiday.matches.jpg", "holiday.overlay.jpg"]
    for name in names:
        shutil.copy("in/b.jpg", f"in/{name}")
    assert run("infer", "in") == 0
    assert sorted(results().values()) == sorted(f"in/{name}" for name in ("a.jpg", "b.jpg", *names))


def test_a_folder_copied_without_its_hidden_log_is_done_and_holds_no_photos():
    assert run("infer", "in") == 0
    shutil.rmtree("out/.volparts")
    shutil.copytree("out", "in/copy")
    assert run("infer", "in") == 0 and sorted(results()) == ["a.jpg.json", "b.jpg.json"]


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
    assert run("infer", "in/a.jpg") == 0 and kept() and Path("out/a.jpg.glb").exists()
    assert run("infer", *export, "margin=0.01") == 1 and kept()
    assert run("infer", *export) == 0 and kept()  # these are the settings that it was made with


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


def test_the_files_of_a_renamed_or_deleted_photo_stay_and_a_moved_folder_goes_on_in_place():
    assert run("infer", "in") == run("surfaces", "in") == 0
    os.rename("in/a.jpg", "in/c.jpg")
    os.remove("in/b.jpg")
    assert run("infer", "in") == run("surfaces", "in") == 0
    kept = {"a.jpg.json": "in/a.jpg", "b.jpg.json": "in/b.jpg"}
    assert results() == kept | {"c.jpg.json": "in/c.jpg"} and Path("out/a.jpg.surfaces.png").exists()
    assert run("index", "out", "output=a.index") == 0 and indexed() == ["in/b.jpg", "in/c.jpg"]
    shutil.copytree("in", "another disk")
    shutil.rmtree("in")
    assert run("infer", "another disk") == run("surfaces", "another disk") == 0
    assert results() == kept | {"c.jpg.json": "another disk/c.jpg"} and not list(Path("out").glob("*/c.jpg.*"))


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


def test_only_results_and_indexes_hold_an_absolute_path_that_was_typed(tmp_path):
    photos, output = str(tmp_path / "in"), f"output={tmp_path / 'out'}"
    index = str(tmp_path / "a.index")
    assert run("infer", photos, output) == run("surfaces", photos, output) == 0
    assert run("index", photos, f"output={index}") == run("search", f"{photos}/a.jpg", f"index={index}", output) == 0
    assert run("evaluate", str(labelled_photos(tmp_path / "set", 1)), output) == 0
    assert run("infer", photos, "-m", f"checkpoint={tmp_path / 'none'}", output) == 1
    files = filter(Path.is_file, Path("out").rglob("*"))
    leaks = [file.name for file in files if tmp_path.name.encode() in file.read_bytes()]
    assert sorted(leaks) == ["a.jpg.json", "b.jpg.json"]
    best = json.loads(Path("out/a.jpg.matches.json").read_text())["matches"][0]
    assert (best["file"], best["path_digest"]) == ("a.jpg", Scene.load("out/a.jpg.json").path_digest)
