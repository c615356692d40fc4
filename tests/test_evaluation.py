"""`volparts evaluate`, `import` and `summarize`."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from staging import CAMERA, PAPER, crf_of, labelled_photos, on_the_ground, posed, stage

from volparts import VolpartsError
from volparts.cli import main
from volparts.cli.arguments import compose_config
from volparts.cli.batch.scores import annotated
from volparts.data.manifests import read_manifest
from volparts.data.synthetic.objects import turn
from volparts.experiments.evaluation import annotated_photo, true_faces, volume_iou
from volparts.experiments.evaluation.matching import match, pose_errors
from volparts.experiments.evaluation.shape import largest_object
from volparts.experiments.evaluation.summary import precision_at_recalls
from volparts.experiments.training.crf.truth import match_truth
from volparts.geometry.tracing import trace_mask
from volparts.vocabulary import symmetry_of


def box(*corners):
    return torch.tensor(corners).float().view(2, 2)


def test_the_more_probable_part_matches_first_and_only_an_accepted_volume_does():
    truth = [(["cylinder", "tapered_cylinder"], box(0, 0, 10, 10)), (["cuboid"], box(20, 0, 30, 10))]
    boxes = [box(20, 0, 30, 10), box(0, 0, 10, 14), box(0, 0, 10, 10)]
    assert match(["cylinder", "tapered_cylinder", "cylinder"], boxes, truth, 0.5) == {0: 1}
    assert match(["cylinder", "tapered_cylinder", "cylinder"], boxes, truth, 0.9) == {0: 2}


@pytest.mark.parametrize("name", ["cuboid", "cylinder", "tapered_cylinder", "bent_ellipsoid"])
def test_pose_errors_see_through_symmetry_and_scale(name):
    volume, true = posed(name)
    for rotation, axes, _ in zip(*symmetry_of(volume)[:3], strict=True):
        tilted = true.rotation @ turn(np.radians(7), 0, 0) @ rotation
        found = true._replace(rotation=tilted, size=2 * true.size[axes], translation=2 * true.translation)
        errors = pose_errors(volume, found, volume, true)
        assert (errors["rotation_degrees"], errors["size_error"]) == pytest.approx((7, 0), abs=0.01)


def test_a_curve_ends_where_recall_does():
    right = np.array([1, 0, 1.0])
    curve = precision_at_recalls(np.array([0.9, 0.8, 0.7]), right, right, 4)
    assert (len(curve), curve[24], curve[25]) == (50, 1, pytest.approx(2 / 3, abs=1e-3))


@pytest.mark.parametrize("oracle", [False, True])
def test_evaluate_counts_a_wrong_label_and_a_missing_object_at_their_stages(model, tmp_path, oracle):
    manifest = labelled_photos(tmp_path / "photos", 3)
    records = json.loads(manifest.read_text())
    records[0]["parts"][1]["volume"] = "cylinder"
    records[1]["parts"].append(records[1]["parts"][0] | {"size": [0.2] * 3, "translation": [0, -0.85, 3]})
    manifest.write_text(json.dumps(records))
    assert main(["evaluate", str(manifest), f"output={tmp_path / 'out'}", f"oracle={oracle}"]) == 0
    found = json.loads((tmp_path / "out/metrics.json").read_text())
    low, high = found["intervals"]["recall@0.5"]
    assert low <= found["recall@0.5"] <= high and sum(found["recall_lost_at"].values()) == pytest.approx(
        1 - found["recall@0.5"]
    )
    # The mislabelled ball is as certain as the 11 right faces, so rounding decides where it ranks.
    assert found["curves"]["faces"]["CRF"][0] > 11 / 12 - 0.001 and (tmp_path / "out/summary.png").exists()
    if oracle:
        assert found["curves"]["faces"]["face detector"] == [1] * 100
    else:
        assert low < high
        assert (found["recall@0.5"], found["precision@0.5"]) == pytest.approx((5 / 7, 5 / 6))
        assert found["recall_lost_at"]["cues"] == found["recall_lost_at"]["labeling"] == pytest.approx(1 / 7)
        assert found["confusion"]["cylinder"] == {"ellipsoid": 1} and found["by_volume"]["cuboid"]["median_iou3d"] > 0.7
        assert sorted(path.name for path in (tmp_path / "out/worst").glob("*.jpg")) == [
            "001 0.png.overlay.jpg",
            "002 1.png.overlay.jpg",
        ]


def test_a_given_camera_goes_to_the_model_and_leaves_the_labels_where_they_are(tmp_path):
    (record,) = read_manifest(labelled_photos(tmp_path / "a", 1), labels=True)
    own, wide = (annotated(record, PAPER, compose_config("evaluate", given)) for given in ([], ["fov=100"]))
    assert own.photo.camera.K[0, 0] == CAMERA.K[0, 0] > 2 * wide.photo.camera.K[0, 0]
    torch.testing.assert_close(wide.parts[0].box, own.parts[0].box)
    masks = [truth.pixels(truth.photo.camera)[0].visible for truth in (own, wide)]
    assert (masks[0] != masks[1]).sum() < 5 < masks[0].sum()
    assert main(["evaluate", "rendered", "fov=100", f"output={tmp_path / 'out'}"]) == 2


def test_a_misspelt_volume_is_refused_and_not_counted_as_a_miss(tmp_path):
    (record,) = read_manifest(labelled_photos(tmp_path / "a", 1, {"cuboid": "Cuboid "}), labels=True)
    with pytest.raises(VolpartsError, match="did you mean cuboid"):
        annotated_photo(record, PAPER)


def test_incomplete_labels_give_no_precision(model, tmp_path):
    assert main(["evaluate", str(labelled_photos(tmp_path / "a", 1, {"cuboid": "cuboid"})), f"output={tmp_path}"]) == 0
    found = json.loads((tmp_path / "metrics.json").read_text())
    assert (found["recall@0.5"], found["found_per_image"]) == (1, 2) and "precision@0.5" not in found


@pytest.mark.parametrize(("axis", "to_model"), [("z", np.eye(3)), ("-y", [[0, -1, 0], [0, 0, -1], [1, 0, 0]])])
def test_a_bop_scene_becomes_posed_parts(tmp_path, axis, to_model):
    volume, solid = posed("tapered_cylinder")
    rotation, size = solid.rotation.numpy() @ np.transpose(to_model), 1000 * np.abs(to_model) @ solid.size.numpy()
    shift = 1000 * solid.translation.numpy() - rotation @ (size / 2 + 5)  # the model's origin is off its corner
    instance = {"obj_id": 4, "cam_R_m2c": rotation.ravel().tolist(), "cam_t_m2c": shift.tolist()}
    files = {
        "models/models_info.json": {
            "4": {
                f"{kind}_{a}": value
                for a, s in zip("xyz", size.tolist(), strict=True)
                for kind, value in [("min", 5), ("size", s)]
            }
        },
        "test/000001/scene_gt.json": {"3": [instance, instance | {"obj_id": 9}]},
        "test/000001/scene_camera.json": {"3": {"cam_K": CAMERA.K.ravel().tolist()}},
        "objects.yaml": {"4": {"volume": volume.name, "axis": axis, "taper": float(solid.taper)}},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "test/000001/rgb").mkdir()
    Image.new("RGB", CAMERA.size).save(tmp_path / "test/000001/rgb/000003.png")
    options = [f"objects={tmp_path / 'objects.yaml'}", f"output={tmp_path / 'out/bop.json'}", "complete=true"]
    assert main(["import", "bop", str(tmp_path / "test"), *options]) == 0
    truth = annotated_photo(read_manifest(tmp_path / "out/bop.json", labels=True)[0], PAPER)
    assert volume_iou(volume, truth.parts[0].solid, volume, solid) > 0.99 and not truth.complete


def test_labelme_polygons_become_the_faces_of_parts_and_teach_the_crf(frozen, tmp_path):
    scene = stage(posed("cuboid"))
    masks = true_faces(scene.parts).masks
    outlines = (trace_mask(mask.numpy(), 40).view(np.float32).reshape(-1, 2) + 0.5 for mask in masks)
    shapes = [{"label": "cuboid", "group_id": 1, "points": outline.tolist()} for outline in outlines]
    shapes.append({"label": "ellipsoid", "group_id": None, "shape_type": "circle", "points": [[20, 20], [20, 35]]})
    Image.fromarray(scene.image).save(tmp_path / "a.png")
    (tmp_path / "a.json").write_text(
        json.dumps({"shapes": shapes, "imagePath": ".\\a.png", "imageWidth": 256, "imageHeight": 256})
    )
    call = ["import", "labelme", str(tmp_path), f"output={tmp_path / 'all.json'}"]
    assert main(call) == main(call) == 0

    parts = annotated_photo(read_manifest(tmp_path / "all.json", labels=True)[0], PAPER).pixels(CAMERA)
    assert [part.volume.name for part in parts] == ["cuboid", "ellipsoid"]
    faces, (graph,), _ = crf_of(frozen, scene)
    truth = match_truth(parts, faces.of_picture[0], graph, frozen.aspects.labels)
    assert (truth.explains == 0).any(1).tolist() == [False] * 6 + [True]


def test_summarize_gives_mean_and_spread_and_lists_what_is_missing(tmp_path):
    for T, seed, score in [(16, 0, 0.5), (16, 1, 0.7), (128, 0, 0.9), (128, 1, None)]:
        (run := tmp_path / f"T={T},seed={seed}").mkdir()
        (run / "config.json").write_text(json.dumps({"T": T, "seed": seed, "crf": {"width": 8}}))
        if score:
            (run / "metrics.json").write_text(json.dumps({"rendered": {"f1@0.5": score}}))
    assert main(["summarize", str(tmp_path)]) == 1
    lines = (tmp_path / "summary.md").read_text().splitlines()
    assert lines[2:4] == ["| T=16 | 2 | 0.600 ± 0.141 |", "| T=128 | 1 | 0.900 |"] and "T=128,seed=1" in lines[-1]
    assert "T=16,2,0.6,0.141" in (tmp_path / "summary.csv").read_text() and (tmp_path / "summary.png").exists()


def test_summarize_tells_runs_apart_by_their_settings_and_else_by_what_they_read(tmp_path):
    runs = [(16, True, "a"), (16, True, "b"), (16, False, "a"), (8, True, "a")]
    for number, (T, pairs, digest) in enumerate(runs):
        (run := tmp_path / str(number)).mkdir()
        (run / "config.json").write_text(json.dumps({"T": T, "crf": {"pairs": pairs}, "inputs": {"cues": digest}}))
        (run / "metrics.json").write_text(json.dumps({"mine": {"f1@0.5": number, "images": 7}} if number < 3 else {}))
    assert main(["summarize", str(tmp_path)]) == 0
    assert (tmp_path / "summary.md").read_text().splitlines() == [
        "| Settings | Runs | mine f1@0.5 | mine photos |",
        "|---|---|---|---|",
        "| (base) (inputs 1) | 1 | 0.000 | 7 |",
        "| (base) (inputs 2) | 1 | 1.000 | 7 |",
        "| crf.pairs=false | 1 | 2.000 | 7 |",
        "",
        "Mean ± standard deviation over seeds. Unless a row says otherwise: T=16, crf.pairs=true.",
    ]


def test_summarize_lists_a_sweep_in_which_nothing_finished(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/config.json").write_text("{}")
    assert main(["summarize", str(tmp_path)]) == 1
    assert "- a: has not finished" in (tmp_path / "summary.md").read_text()


def test_a_manifest_with_true_surfaces_gets_an_f_score_and_a_bad_surface_a_clear_error(model, tmp_path, capsys):
    staged = on_the_ground(("cuboid", (0.9, 0.7, 0.5), (0, 0, 0.25)))
    truth = largest_object(staged)
    Image.fromarray(staged.image).save(tmp_path / "a.png")
    Image.fromarray(truth.mask).save(tmp_path / "mask.png")
    np.save(tmp_path / "a.npy", truth.points)
    record = {"file": "a.png", "K": CAMERA.K.tolist(), "mask": "mask.png", "surface": "a.npy"}
    (tmp_path / "set.json").write_text(json.dumps([record]))
    assert main(["evaluate", str(tmp_path / "set.json"), f"output={tmp_path / 'good'}"]) == 0
    metrics = json.loads((tmp_path / "good/metrics.json").read_text())
    assert metrics["f_score@5"] > 0.9 and metrics["blank"] == 0 and "recall@0.5" not in metrics

    np.save(tmp_path / "a.npy", truth.points[:, :2])
    assert main(["evaluate", str(tmp_path / "set.json"), f"output={tmp_path / 'bad'}"]) == 1
    assert "must hold a row of x, y and z" in "".join(capsys.readouterr())
