"""Photos and manifests as people have them, and readers that are fed damaged files."""

import contextlib
import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from staging import labelled_photos, posed, stage

import volparts
from volparts import Scene, VolpartsError
from volparts.data.inputs import list_inputs
from volparts.data.manifests import read_manifest
from volparts.io.photos import open_photo
from volparts.retrieval.storage import read_index
from volparts.vocabulary import load_vocabulary

STORED = Path(__file__).parent / "stored"
TURN = Image.Transpose


@pytest.fixture(scope="module")
def clean():
    volume, can = posed("cylinder")
    size = torch.nn.functional.normalize(torch.tensor([1, 1, 1.419]), dim=0)  # of the one in the stored HEIC file
    return Image.fromarray(stage((volume, can._replace(size=size))).image).crop((0, 16, 256, 240))


def difference(photo, clean):
    return np.abs(np.asarray(open_photo(photo).image, int) - np.asarray(clean)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    list(
        enumerate(
            [
                None,
                TURN.FLIP_LEFT_RIGHT,
                TURN.ROTATE_180,
                TURN.FLIP_TOP_BOTTOM,
                TURN.TRANSPOSE,
                TURN.ROTATE_90,
                TURN.TRANSVERSE,
                TURN.ROTATE_270,
            ],
            1,
        )
    ),
)
def test_every_orientation_is_turned_upright(clean, tmp_path, orientation, stored, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (clean if stored is None else clean.transpose(stored)).save(
        tmp_path / f"a.{suffix}", exif=exif, quality=95
    ) if suffix != "tiff" else (clean if stored is None else clean.transpose(stored)).save(
        tmp_path / "a.tiff", exif=exif
    )
    assert difference(tmp_path / f"a.{suffix}", clean) < 1.5


SAVES = {
    "a.webp": lambda image, path: image.save(path, quality=95),
    "a.tif": lambda image, path: image.save(path, compression="tiff_lzw"),
    "a.bmp": lambda image, path: image.save(path),
    "progressive.jpg": lambda image, path: image.save(path, progressive=True, quality=95),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=95),
    "IMG_1.JPG": lambda image, path: image.save(
        path, "MPO", save_all=True, append_images=[image.rotate(90)], quality=95
    ),
    "palette.png": lambda image, path: image.quantize(255).save(path),
    "really a png.jpeg": lambda image, path: image.save(path, "PNG"),
    "rotated.HEIC": lambda image, path: path.write_bytes((STORED / "rotated.heic").read_bytes()),
}


@pytest.mark.parametrize("name", SAVES)
def test_every_format_gives_the_parts_of_a_clean_copy(model, clean, tmp_path, name):
    SAVES[name](clean, tmp_path / name)
    (source,) = list_inputs([str(tmp_path)])
    assert difference(source.record.path, clean) < 2
    (part,), (expected,) = (scene.parts for scene in model([source.record.path, clean]))
    assert part.volume == expected.volume
    np.testing.assert_allclose(part.size, expected.size, rtol=0.03)


@pytest.mark.parametrize("kind", ["8 bits", "16 bits", "floats"])
def test_greyscale_works(model, clean, tmp_path, kind):
    grey = np.array(clean.convert("L"))
    Image.fromarray(
        {"8 bits": grey, "16 bits": grey.astype(np.uint16) * 257, "floats": np.float32(grey / 255)}[kind]
    ).save(tmp_path / "a.tif")
    assert difference(tmp_path / "a.tif", clean.convert("L").convert("RGB")) == 0
    assert [part.volume for part in model(tmp_path / "a.tif").parts] == ["cylinder"]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_hides_under_transparency_does_not_show(tmp_path, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 9, 4), np.uint8)
    pixels[..., 3], pixels[0, 0] = 0, 255
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    assert np.min(open_photo(tmp_path / "a.png").image) == 255


def test_half_precision_and_batches_of_one_are_photos(clean):
    tensor = torch.tensor(np.array(clean)).permute(2, 0, 1)[None] / 255
    assert difference(tensor.requires_grad_(), clean) == 0 and difference(tensor.bfloat16(), clean) < 1


@pytest.mark.parametrize("side", [14_200, 60_000])
def test_a_photo_over_200_megapixels_is_refused_before_it_is_decoded(tmp_path, side, recwarn):
    content = io.BytesIO()
    Image.new("L", (1, 1)).save(content, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content.getvalue()[24:29]
    (tmp_path / "a.png").write_bytes(
        content.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + content.getvalue()[33:]
    )
    with pytest.raises(VolpartsError, match="over 200 megapixels"):
        open_photo(tmp_path / "a.png")
    assert not recwarn


def test_folders_are_searched_through_links_past_hidden_files_and_the_output(clean, tmp_path):
    for name in ("a/b/c.jpg", "a/b/c.png", "a/._c.jpg", "a/.cache/d.jpg", "a/out/e.jpg", "elsewhere/f.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        clean.save(tmp_path / name)
    for name in (".DS_Store", "notes.txt", "Thumbs.db"):
        (tmp_path / "a" / name).write_text("x")
    (tmp_path / "a/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "a/b/loop").symlink_to(tmp_path / "a")
    assert [str(own.name) for own in list_inputs([str(tmp_path / "a")], tmp_path / "a/out")] == [
        "b/c.jpg",
        "b/c.png",
        "link/f.jpg",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_reads_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "m.json").write_bytes('[\r\n{"file": "café.jpg", "depth_scale": 1e-3}\r\n]\r\n'.encode(encoding))
    (record,) = read_manifest(tmp_path / "m.json")
    assert (record.path.name, record.depth_scale) == ("café.jpg", 0.001)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"k": []}, "k is not a field"),
        ({"K": [1, 2, 3]}, r"K\[0\] must be a valid list, not 1"),
        ({"K": [[500, 0, 0], [0, 500, 0], [320, 240, 1]]}, "K must be"),
        ({"width": "640"}, "width must be a valid number"),
        ({"split": "val"}, "split must be"),
        ({"parts": [{"volume": "cuboid"}]}, r"parts\[0\] needs a box"),
        ({"parts": [{"volume": "cuboid", "box": [9, 9, 1, 1]}]}, r"parts\[0\].box must be"),
        (
            {"parts": [{"volume": "a", "size": [1, 1, 1], "rotation": [[1, 1, 1]] * 3, "translation": [0, 0, 1]}]},
            r"parts\[0\].rotation must be a rotation",
        ),
    ],
)
def test_a_wrong_field_is_named_with_its_record(tmp_path, fields, cause):
    (tmp_path / "m.json").write_text(json.dumps([{"file": "a.jpg"}, {"file": "b.jpg", **fields}]))
    with pytest.raises(VolpartsError, match=rf"record 2 \(b.jpg\): {cause}"):
        read_manifest(tmp_path / "m.json", labels=True)


def mutated(document, rng):
    """One value somewhere within, replaced or removed."""
    if isinstance(document, dict | list) and document and rng.random() < 0.85:
        copy = document.copy()
        key = list(document)[rng.integers(len(copy))] if isinstance(copy, dict) else rng.integers(len(copy))
        copy[key] = mutated(copy[key], rng)
        if rng.random() < 0.1:
            del copy[key]
        return copy
    return [None, True, -1, 0, 1e300, float("nan"), "", "text", [], {}, [[1, 2]], {"x": 1}][rng.integers(12)]


def opens(read, path):
    """Anything but success or a VolpartsError fails the test."""
    with contextlib.suppress(VolpartsError):
        read(path)
        return True
    return False


@pytest.mark.parametrize("kind", ["manifest", "vocabulary", "result", "checkpoint"])
def test_a_document_with_any_value_changed_opens_or_is_refused(tmp_path, kind):
    path, rng = tmp_path / "model.json", np.random.default_rng(0)
    source, read = {
        "manifest": (labelled_photos(tmp_path / "photos", 1), lambda path: read_manifest(path, labels=True)),
        "vocabulary": (STORED / "model/model.json", load_vocabulary),
        "result": (STORED / "result.json", Scene.load),
        "checkpoint": (STORED / "model/model.json", lambda path: volparts.load(path.parent, "cpu")),
    }[kind]
    for weights in STORED.glob("model/*.safetensors"):
        (tmp_path / weights.name).write_bytes(weights.read_bytes())
    document, outcomes = json.loads(source.read_text()), set()
    for _ in range(300):
        path.write_text(json.dumps(mutated(document["vocabulary"] if kind == "vocabulary" else document, rng)))
        outcomes.add(opens(read, path))
    assert outcomes == {True, False}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff", "a.webp", "rotated.heic", "shapes.index"])
def test_a_file_with_damaged_bytes_opens_or_is_refused(clean, tmp_path, name):
    path, rng, outcomes = tmp_path / name, np.random.default_rng(0), set()
    if not (STORED / name).exists():
        clean.reduce(8).save(path)
    content = np.frombuffer((path if path.exists() else STORED / name).read_bytes(), np.uint8)
    for _ in range(100):
        damaged = content[: rng.integers(len(content)) + 1 if rng.random() < 0.3 else None].copy()
        damaged[rng.integers(len(damaged), size=rng.integers(3))] = rng.integers(256)
        path.write_bytes(damaged.tobytes())
        outcomes.add(opens(read_index if name == "shapes.index" else open_photo, path))
    assert outcomes == {True, False}
