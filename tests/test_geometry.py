import cv2
import numpy as np
import pytest
import roma
import torch
from scipy import ndimage
from skimage.draw import disk

from volparts import Camera, VolpartsError
from volparts.geometry import Primitives, look_at
from volparts.geometry.contours import area, outward_normals, resample
from volparts.geometry.regions import region_table
from volparts.geometry.tracing import border_pixels, trace_mask


def upright(size, taper=0.0, bend=0.0):
    return Primitives(torch.tensor(size), torch.tensor(taper), torch.tensor(bend), torch.eye(3), torch.zeros(3))


def test_taper_shrinks_the_section_towards_plus_z():
    points = upright([2.0, 2, 4], taper=0.25).place(torch.tensor([[1.0, 0, -1], [1, 0, 1]]))
    assert points.tolist() == [[1, 0, -2], [0.75, 0, 2]]


def test_bend_keeps_the_axis_length_and_turns_its_ends_towards_plus_x():
    axis = upright([0.2, 0.2, torch.pi], bend=torch.pi).place(torch.tensor([[0.0, 0, -1], [0, 0, 0], [0, 0, 1]]))
    torch.testing.assert_close(axis, torch.tensor([[1.0, 0, -1], [0, 0, 0], [1, 0, 1]]))


def test_facing_is_a_rotation_that_looks_the_given_way():
    directions = torch.nn.functional.normalize(torch.randn(20, 3) + torch.tensor([0, 0, 3]), dim=1)
    rotations = look_at(directions)
    torch.testing.assert_close(rotations[..., 2], directions)
    torch.testing.assert_close(rotations @ rotations.mT, torch.eye(3).expand(20, 3, 3))


def test_resizing_keeps_the_pictures_corners_on_their_rays():
    camera = Camera.from_opencv([[500, 0, 100], [0, 520, 300], [0, 0, 1]], None, (640, 480))
    small = camera.resized((64, 96))
    torch.testing.assert_close(
        camera.rays(torch.tensor([[-0.5, -0.5], [639.5, 479.5]])),
        small.rays(torch.tensor([[-0.5, -0.5], [63.5, 95.5]])),
    )


@pytest.mark.parametrize("K", [[1, 2, 3], [[0, 0, 1], [0, 5, 1], [0, 0, 1]], [["a"] * 3] * 3, np.full((3, 3), np.nan)])
def test_a_bad_camera_matrix_is_refused(K):
    with pytest.raises(VolpartsError, match="K "):
        Camera.from_opencv(K, None, (4, 4))


def test_a_traced_disc_has_the_right_centre_area_and_direction():
    mask = np.zeros((80, 80), bool)
    mask[disk((30, 45), 20)] = True
    contour = torch.from_numpy(trace_mask(mask, 64))
    assert abs(contour.mean() - (45 + 30j)) < 0.1
    assert area(contour) == pytest.approx(mask.sum(), rel=0.015)
    assert (outward_normals(contour) * (contour - contour.mean()).conj()).real.min() > 0


def test_resampling_takes_equal_steps_from_the_given_start():
    rectangle = torch.tensor([0, 3, 3 + 1j, 1j])
    expected = torch.tensor([1, 3, 2 + 1j, 1j])
    torch.testing.assert_close(resample(rectangle, 4, torch.tensor(1 / 8)), expected)


@pytest.mark.parametrize("seed", range(10))
def test_the_tracer_agrees_with_opencv_despite_holes_and_specks(seed):
    blobs = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(6, 50, 60)), (0, 4, 4)) * 60
    masks = blobs + 22 - np.hypot(*np.mgrid[-25:25, -30:30]) > 0
    masks[:, 24:27, 28:33], masks[:, 0, 0] = False, True
    for mask in masks:
        pieces, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        assert border_pixels(mask).tolist() == (max(pieces, key=len)[::-1, 0] @ [1, 1j]).tolist()


def random_solid():
    shape = (
        torch.rand(3) * torch.tensor([0.3, 0.3, 1]) + torch.tensor([0.1, 0.1, 1]),
        torch.rand(()),
        2 * torch.rand(()),
    )
    return Primitives(*(values.double() for values in (*shape, roma.random_rotmat(), torch.randn(3))))


@pytest.mark.parametrize("seed", range(20))
def test_deformed_normals_are_square_to_deformed_tangents(seed):
    torch.manual_seed(seed)
    solid, points = random_solid(), torch.rand(30, 3, dtype=torch.double) * 1.8 - 0.9
    normals = torch.randn_like(points)
    tangents = torch.linalg.cross(normals, torch.randn_like(points))
    moved, turned = (
        solid.place(points + 1e-7 * tangents) - solid.place(points),
        solid.place_with_normals(points, normals)[1],
    )
    assert (turned * moved / moved.norm(dim=1, keepdim=True)).sum(1).abs().max() < 1e-4
    assert ((solid.place(points + 1e-7 * normals) - solid.place(points)) * turned).sum(1).min() > 0


@pytest.mark.parametrize("seed", range(20))
def test_any_crop_and_resize_keeps_each_ray_on_its_pixel(seed):
    rng = np.random.default_rng(seed)
    (fx, fy), (cx, cy) = rng.uniform(100, 3000, 2), rng.uniform(-200, 900, 2)
    camera, box = Camera(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), (800, 600)), rng.integers(0, 300, 4)
    box[2:] += box[:2] + 1
    size, pixels = rng.integers(1, 500, 2), torch.from_numpy(rng.uniform(0, 600, (9, 2)))
    expected = (pixels.numpy() + 0.5 - box[:2]) * size / (box[2:] - box[:2]) - 0.5
    np.testing.assert_allclose(
        camera.cropped(*box).resized(tuple(size)).project(camera.rays(pixels)), expected, atol=1e-6
    )


def test_a_region_table_holds_each_regions_box_and_area():
    picture = np.random.default_rng(0).integers(5, size=(4, 6)).repeat(3, 0).repeat(2, 1)
    for region, row in enumerate(region_table(picture, 5).tolist()):
        y, x = (picture == region).nonzero()
        assert row == [x.min(), y.min(), x.max(), y.max(), len(x)]
