"""The guides' code, as it is written there."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from staging import on_the_ground, posed, stage

from volparts import Camera, Model, Scene, load
from volparts.cli import main
from volparts.config import ADJUSTABLE

ROOT = Path(__file__).parents[1]
GUIDES = {
    "blocking-out": ["mended/room.jpg.glb", "mended/room.jpg.obj", "room.glb"],
    "collision-shapes": ["table.mjcf", "table.urdf", "out/table.jpg.urdf"],
    "search": ["out/cup.jpg.matches.jpg", "mine.index"],
    "surfaces": ["out/cup.jpg.surfaces.png"],
    "usage": ["cup.json"],
}


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_runs(model, tmp_path, monkeypatch, guide):
    monkeypatch.chdir(tmp_path)
    box, ball = ("cuboid", (0.7, 0.55, 0.3), (-0.3, 0, 0.15)), ("ellipsoid", (0.4, 0.4, 0.4), (0.6, -0.3, 0.2))
    table, cup = on_the_ground(box, ball, camera=Camera.from_focal(700, (640, 480))), stage(posed("cylinder"))
    Path("holiday").mkdir()
    photos = {"table.jpg": table.image, "room.jpg": table.image, "cup.jpg": cup.image}
    for name, pixels in (photos | {"holiday/a.jpg": cup.image[:, ::-1]}).items():
        Image.fromarray(pixels).save(name)
    Image.fromarray((1000 * table.depth).astype(np.uint16)).save("table.depth.png")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/{guide}.md").read_text("utf-8"), re.DOTALL):
        if "import pybullet" in code:  # which not every platform has, so test_simulators.py runs it
            continue
        if language == "python":
            exec(code, names := {})
            if "state" in names:  # of a simulation, in which nothing should move
                assert len(names["before"]) == 3 and abs(names["state"].xpos - names["before"]).max() < 0.01
        elif guide != "usage":  # whose commands are for a cluster, or for files of the reader's
            assert {
                main(shlex.split(line, comments=True)[1:]) for line in code.splitlines() if " train " not in line
            } <= {0}
    assert all(Path(name).stat().st_size > 200 for name in GUIDES[guide])


def test_the_walk_through_leads_from_a_vocabulary_to_a_table(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/vocabulary.md").read_text("utf-8")
    Path("mine.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    Image.fromarray(stage(posed("cylinder")).image).save("cup.jpg")
    for line in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[0].splitlines():
        assert main([*shlex.split(line, comments=True)[1:], f"cache={tmp_path / 'cache'}"]) == 0
    table = Path("runs/pairs/summary.md").read_text("utf-8")
    assert "| inference.pairs=true | 2 |" in table and "| inference.pairs=false | 2 |" in table


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ], anchor


def test_the_reference_names_every_argument_of_what_it_lists():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    methods = ("export", "with_length", "with_camera_height", "with_depth", "remove", "save")
    calls = [load, Model.forward, Model.predict, Model.surfaces, *(getattr(Scene, name) for name in methods)]
    names = {name for call in calls for name in inspect.signature(call).parameters} - {"self"}
    assert [name for name in (*names, *ADJUSTABLE) if not re.search(rf"`[^`\n]*\b{name}\b", page)] == []


def test_the_tensor_guide_does_what_it_says(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(stage(posed("cuboid"), camera=Camera.from_focal(700, (640, 480))).image).save("table.jpg")
    Image.fromarray(stage(posed("cylinder")).image).save("cup.jpg")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/tensors.md").read_text("utf-8"), re.DOTALL):
        if ".render(" not in code:  # test_solids.py runs that one, with a mask
            exec(code, names)
    assert names["log_focal"].exp().item() == pytest.approx(700, rel=0.1)
    assert names["losses"][-1] < names["losses"][0] and Path("tuned/model.json").exists()
    assert names["crf"].log_partition().exp().item() == pytest.approx(1 + 4 * 2 + 2 * 4)  # of 0, 1 and 2 groups
    least = torch.cdist(names["queries"][1], names["spaces"][1]).amin(1)
    torch.testing.assert_close((names["nearest"][1, :, 0] - names["queries"][1]).norm(dim=1), least)
