import sys
from importlib.util import find_spec

import pytest
import torch
from staging import CAMERA, PAPER, posed

from volparts import Camera, VolpartsError
from volparts.geometry.rendering import choose_renderer, intersect, rasterizer
from volparts.vocabulary import sweep_volume
from volparts.vocabulary.aspects import SIDE
from volparts.vocabulary.labels import aspects_seen

HAS_PYTORCH3D = find_spec("pytorch3d") is not None
needs_pytorch3d = pytest.mark.skipif(not HAS_PYTORCH3D, reason="pytorch3d is not installed")
CPU = torch.device("cpu")


def render(renderer, vertices, triangles, camera):
    return rasterizer(renderer)(vertices[None], triangles, torch.tensor(camera.K).float()[None], camera.size)[0]


@pytest.mark.parametrize("renderer", ["torch", pytest.param("pytorch3d", marks=needs_pytorch3d)])
def test_each_pixel_sees_the_triangle_that_its_ray_meets_first(renderer):
    camera = Camera.from_opencv([[40, 0, 20], [0, 35, 9], [0, 0, 1]], None, (48, 30))
    corners = torch.randn(25, 3, 3) * 0.6 + torch.tensor([0, 0, 4])
    # Solve a + u (b - a) + v (c - a) = t ray, for every pixel and triangle.
    rays, sides = torch.from_numpy(camera.pixel_rays())[:, :, None, :, None], (corners[:, 1:] - corners[:, :1]).mT
    systems = torch.cat([sides.expand(30, 48, -1, -1, -1), -rays.expand(-1, -1, 25, -1, -1)], -1)
    u, v, t = torch.linalg.solve(systems, -corners[:, 0, :, None].expand(30, 48, -1, -1, -1))[..., 0].unbind(-1)
    depth, nearest = torch.where((u >= 0) & (v >= 0) & (u + v <= 1), t, torch.inf).min(-1)
    expected = torch.where(depth.isinf(), -1, nearest)
    assert (expected >= 0).sum() > 200
    assert torch.equal(render(renderer, corners.flatten(0, 1), torch.arange(75).view(25, 3), camera), expected)


def test_hits_lie_on_the_surface():
    volume, solid = posed("cuboid")
    vertices, triangles = solid.place(volume.mesh.vertices), volume.mesh.triangles
    hits = intersect(
        render("torch", vertices, triangles, CAMERA), vertices[triangles], torch.from_numpy(CAMERA.pixel_rays())
    )
    points = hits.interpolate(vertices[triangles])
    assert (volume.gauge(solid.unplace(points)) - 1).abs().max() < 1e-3
    assert (CAMERA.project(points)[:, 0] - hits.pixel % 256).abs().max() < 0.01


@needs_pytorch3d
@pytest.mark.parametrize("volume", PAPER.values(), ids=PAPER)
def test_the_renderers_agree_on_aspects_and_on_outlines_to_a_pixel(volume):
    ours, theirs = (sweep_volume(volume, 48, rasterizer(name), CPU) for name in ("torch", "pytorch3d"))
    assert aspects_seen(volume, ours.shares, ours.adjacent) == aspects_seen(volume, theirs.shares, theirs.adjacent)
    vertices = ours.solids.place(volume.mesh.vertices)
    flat = vertices[..., :2] / vertices[..., 2:]
    pixel = (flat.amax(1) - flat.amin(1)).amax(1) / SIDE
    assert ((ours.faces.contours - theirs.faces.contours).abs().amax((1, 2)) < pixel).all()


@pytest.mark.skipif(HAS_PYTORCH3D, reason="pytorch3d is installed")
def test_without_pytorch3d_auto_is_torch_and_asking_for_it_is_an_error():
    assert choose_renderer("auto") == "torch"
    with pytest.raises(VolpartsError, match="pytorch3d is not installed"):
        choose_renderer("pytorch3d")


@pytest.mark.parametrize(
    "fault", ["raise ImportError('undefined symbol')", "raise RuntimeError('Not compiled with GPU')"]
)
def test_auto_passes_over_a_pytorch3d_that_does_not_run(tmp_path, monkeypatch, fault):
    (tmp_path / "pytorch3d").mkdir()
    (tmp_path / "pytorch3d" / "__init__.py").write_text(fault)
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith("pytorch3d")]:
        monkeypatch.delitem(sys.modules, name)
    assert choose_renderer("auto") == "torch"
    with pytest.raises(VolpartsError, match=fault.split("'")[1]):
        choose_renderer("pytorch3d")
