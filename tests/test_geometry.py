import numpy as np
import pytest
import torch
from skimage.draw import disk

from volparts import Camera, VolpartsError
from volparts.geometry import Solids, facing
from volparts.geometry.contours import area, as_complex, outward_normals, resample, trace


def upright(size, taper=0.0, bend=0.0):
    return Solids(torch.tensor(size), torch.tensor(taper), torch.tensor(bend), torch.eye(3), torch.zeros(3))


def test_taper_shrinks_the_section_towards_plus_z():
    points = upright([2.0, 2, 4], taper=0.25).place(torch.tensor([[1.0, 0, -1], [1, 0, 1]]))
    assert points.tolist() == [[1, 0, -2], [0.75, 0, 2]]


def test_bend_keeps_the_axis_length_and_turns_its_ends_towards_plus_x():
    axis = upright([0.2, 0.2, torch.pi], bend=torch.pi).place(torch.tensor([[0.0, 0, -1], [0, 0, 0], [0, 0, 1]]))
    torch.testing.assert_close(axis, torch.tensor([[1.0, 0, -1], [0, 0, 0], [1, 0, 1]]))


def test_facing_is_a_rotation_that_looks_the_given_way():
    directions = torch.nn.functional.normalize(torch.randn(20, 3) + torch.tensor([0, 0, 3]), dim=1)
    rotations = facing(directions)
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
    contour = as_complex(torch.from_numpy(trace(mask, 64)))
    assert abs(contour.mean() - (45 + 30j)) < 0.1
    assert area(contour) == pytest.approx(mask.sum(), rel=0.015)
    assert (outward_normals(contour) * (contour - contour.mean()).conj()).real.min() > 0


def test_resampling_takes_equal_steps_from_the_given_start():
    rectangle = torch.tensor([0, 3, 3 + 1j, 1j])
    expected = torch.tensor([1, 3, 2 + 1j, 1j])
    torch.testing.assert_close(resample(rectangle, 4, torch.tensor(1 / 8)), expected)
