"""Contact, relations, metres, and search by shape."""

import json
from dataclasses import replace

import numpy as np
import pytest
import roma
import torch
from PIL import Image
from staging import (
    BOX_AND_BALL,
    PAPER,
    THREE_QUARTER,
    canonical_pose,
    faces_from,
    from_cues,
    from_true_faces,
    perfect_cues,
    posed,
    scene_of,
    stage,
)

from volparts import Scene, VolpartsError
from volparts.cli import main
from volparts.common.paths import CHECKPOINTS
from volparts.data.synthetic.objects import turn, vector
from volparts.experiments.evaluation import true_faces
from volparts.io.checkpoints import load_checkpoint
from volparts.placement.relations import relate
from volparts.retrieval import ShapeIndex
from volparts.retrieval.storage import read_index, write_index


def built(*pieces, view=THREE_QUARTER):
    """Each piece is a volume's name, its size, its place and perhaps its rotation, in the object's frame."""
    objects = []
    for name, size, at, *rotation in pieces:
        volume, solid = posed(name, view @ (rotation or [torch.eye(3)])[0], vector(0, 0, 2.8) + view @ vector(*at))
        objects.append((volume, canonical_pose(volume, solid._replace(size=vector(*size)))[0]))
    return objects


BASE = ("cuboid", (0.9, 0.6, 0.3), (0, 0, -0.25))
POST = ("cylinder", (0.3, 0.3, 0.6), (0.1, 0, 0.2))


@pytest.mark.parametrize(
    ("other", "attached", "axes"),
    [
        (("cylinder", (0.5, 0.5, 0.2), (0.1, 0, 0.6)), ("end", "end"), "coaxial"),
        (("cylinder", (0.2, 0.2, 0.6), (0.35, 0, 0.2)), ("side", "side"), "parallel"),
        (("cylinder", (0.2, 0.2, 0.5), (0.5, 0, 0.2), turn(0, np.pi / 2, 0)), ("side", "end"), "perpendicular"),
        (("cuboid", (0.9, 0.2, 0.25), (0.1, 0, 0.625)), ("end", "side"), "perpendicular"),
    ],
)
def test_relations_do_not_depend_on_the_viewpoint(other, attached, axes):
    for view in roma.random_rotmat(5):
        (relation,) = relate([scene_of(*built(POST, other, view=view))])[0].relations
        assert (relation.parts, relation.attached, relation.axes) == ((0, 1), attached, axes)
        assert relation.size_ratio == pytest.approx(np.linalg.norm(other[1]) / np.linalg.norm(POST[1]), rel=1e-4)


def test_without_traits_touching_parts_are_one_object_at_their_true_relative_depths(frozen):
    objects = built(BASE, POST)
    staged = stage(*objects)
    blind = load_checkpoint(CHECKPOINTS / "classic")
    settings = replace(frozen.settings, threshold=0.01)  # the geometry is under test, and not these potentials
    checkpoint = replace(frozen, potentials=blind.potentials, aspects=blind.aspects, settings=settings)
    faces = faces_from(checkpoint, true_faces(staged.parts).masks)
    scene = from_cues(staged, perfect_cues(staged, traits=False), checkpoint, faces).scene
    found = {part.volume: part for part in scene.parts}
    assert [part.object for part in scene.parts] == [0, 0] and len(scene.relations) == 1
    true_ratio = float(objects[1][1].translation[2] / objects[0][1].translation[2])
    assert found["cylinder"].translation[2] / found["cuboid"].translation[2] == pytest.approx(true_ratio, rel=0.03)

    scaled = scene.with_length(0.6, scene.parts.index(found["cylinder"]), "z")
    (base,) = (part for part in scaled.parts if part.volume == "cuboid")
    assert scaled.units == "metres" and base.size.max() == pytest.approx(0.9, rel=0.08)


def test_a_known_length_leaves_other_objects_unscaled_and_depth_scales_them_all(frozen, tmp_path):
    staged = stage(*BOX_AND_BALL)
    scene = from_true_faces(staged, frozen)
    assert [part.object for part in scene.parts] == [0, 1] and not scene.relations
    scene.with_length(0.2).save(tmp_path / "a.json")
    scaled = Scene.load(tmp_path / "a.json")
    assert [part.size.max() for part in scaled.parts] == [pytest.approx(0.2)] and len(scaled.unscaled_parts) == 1

    for depth in (staged.depth, (1000 * staged.depth).astype(np.uint16)):
        assert [part.translation[2] for part in scaled.with_depth(depth).parts] == pytest.approx([3, 3], rel=0.03)
    assert len(scene.with_depth(staged.depth * (np.arange(256) < 128)).unscaled_parts) == 1


def test_a_length_that_the_view_does_not_show_is_marked_and_cannot_give_the_scale(frozen):
    doubting = replace(frozen, settings=replace(frozen.settings, threshold=0.001))
    scene = from_true_faces(stage(posed("cylinder", turn(0.03, 0, 0))), doubting)
    assert scene.parts[0].unseen == ["z"]
    with pytest.raises(VolpartsError, match="does not show"):
        scene.with_length(0.1, 0, "z")


def random_pieces(seed):
    rng, pieces, level = np.random.default_rng(seed), [], 0
    for name in rng.choice(["cuboid", "cylinder", "ellipsoid"], rng.integers(1, 5)):
        size = PAPER[name].shapes(vector(*rng.random(5))).size.numpy() * rng.uniform(0.3, 0.6)
        pieces.append((str(name), size, (0, 0, level + size[2] / 2)))
        level += size[2]
    return pieces


@pytest.fixture(scope="module")
def index():
    return ShapeIndex().added((scene_of(*built(*random_pieces(seed))), str(seed)) for seed in range(300))


def test_an_object_is_found_from_any_viewpoint_at_any_scale_and_in_any_order(index):
    for seed in range(30):
        scene = scene_of(*built(*random_pieces(seed)[::-1], view=roma.random_rotmat()))
        best, second = index.search(replace(scene, parts=[part.scaled(3) for part in scene.parts]), 2)
        assert best.file == str(seed) and best.cost < 1e-3
        assert second.cost > 10 * best.cost + 1e-4


def test_an_object_is_found_with_one_part_hidden(index):
    for seed in [seed for seed in range(60) if len(random_pieces(seed)) == 4]:
        first, second = index.search(scene_of(*built(*random_pieces(seed)[1:])), 2)
        # What is left of it may be all of another object, which is then the better answer.
        is_whole_twin = len(first.scene.parts) == len(first.pairs) == 3
        assert first.file == str(seed) or (is_whole_twin and second.file == str(seed))


def test_a_hit_says_which_part_matched_which(index):
    for seed in range(20):
        scene = scene_of(*built(*random_pieces(seed)[::-1], view=roma.random_rotmat())).conformed()
        hit = index.search(scene)[0]
        assert len(hit.pairs) == len(scene.parts)
        for number, place in hit.pairs:
            assert np.sort(hit.scene.parts[place].size) == pytest.approx(np.sort(scene.parts[number].size), rel=1e-4)


def test_a_doubtful_extra_part_does_not_hide_the_true_match(index):
    for seed in range(20):
        scene = scene_of(*built(*random_pieces(seed), ("cuboid", (0.3, 0.2, 0.1), (0, 0, -0.05))))
        scene.parts[-1].probability = 0.1
        assert str(seed) in [hit.file for hit in index.search(scene, 2)]


def test_adding_a_photo_again_replaces_its_objects(index):
    lamp = scene_of(*built(BASE, POST))
    updated = index.added([(lamp, "7"), (scene_of(), "8")])
    assert len(updated) == 299 and updated.search(lamp)[0].file == "7"
    assert updated.search(scene_of(*built(*random_pieces(299))))[0].file == "299"


def test_an_interrupted_update_leaves_the_old_index_whole(index, tmp_path, monkeypatch):
    def half(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise KeyboardInterrupt

    write_index(index, tmp_path / "a.index")
    monkeypatch.setattr("pathlib.Path.write_bytes", half)
    with pytest.raises(KeyboardInterrupt):
        write_index(ShapeIndex(), tmp_path / "a.index")
    assert len(read_index(tmp_path / "a.index")) == 300 and len(list(tmp_path.iterdir())) == 1


def test_a_newer_or_foreign_index_is_refused_and_kept(index, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("volparts.retrieval.storage.FORMAT", 99)
        write_index(index, tmp_path / "new.index")
    (tmp_path / "notes.txt").write_text("mine")
    scene_of(posed("cuboid")).save(tmp_path / "a.json")
    for name, cause in [("new.index", "format 99"), ("notes.txt", "not a volparts index")]:
        before = (tmp_path / name).read_bytes()
        assert main(["index", str(tmp_path / "a.json"), f"output={tmp_path / name}"]) == 2
        assert cause in capsys.readouterr().err and (tmp_path / name).read_bytes() == before


def test_photos_and_result_files_are_indexed_added_to_and_searched(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures = {
        "ball": [posed("ellipsoid")],
        "lamp": built(BASE, POST),
        "query": built(BASE, POST, view=THREE_QUARTER @ turn(0, 0, 2)),
    }
    for name, objects in pictures.items():
        Image.fromarray(stage(*objects).image).save(f"{name}.png")
    scene_of(posed("cuboid")).save("results/box.json")
    assert (
        main(["index", "ball.png", "results", "output=a.index"])
        == main(["index", "ball.png", "lamp.png", "output=a.index"])
        == 0
    )
    assert main(["search", "query.png", "index=a.index", "output=out"]) == 0
    matches = json.loads((tmp_path / "out/query.png.matches.json").read_text())["matches"]
    assert [own["file"].split("/")[-1] for own in matches] == ["lamp.png", "box.json", "ball.png"]
    assert Image.open("out/query.png.matches.jpg").size == (1280, 320)
