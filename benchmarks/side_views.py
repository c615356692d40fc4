"""Draws rendered objects, each under its overlay, and below it the parts as seen from the side.

The picture at the top of the README is `python benchmarks/side_views.py docs/result.jpg`.
"""

import argparse

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import volparts
from volparts.data.synthetic import render_scene
from volparts.draw import draw_overlay
from volparts.geometry.mesh import triangle_normals
from volparts.geometry.rendering.torch_raster import rasterize
from volparts.io.export.shapes import material_of
from volparts.vocabulary import load_vocabulary

SIDE = 320
SHOWN = ["furniture:0", "machine:0", "compound:0", "room:0"]


def side_view(scene, degrees):
    """The shaded parts, turned about the upright through their middle."""
    meshes = [scene.volumes[part.volume].mesh for part in scene.parts]
    pieces = [part.solid.place(mesh.vertices)[mesh.triangles] for part, mesh in zip(scene.parts, meshes, strict=True)]
    colours = torch.cat(
        [
            torch.tensor(material_of(part).colour).expand(len(own), 3)
            for part, own in zip(scene.parts, pieces, strict=True)
        ]
    )
    corners = torch.cat(pieces)
    middle = (corners.amin((0, 1)) + corners.amax((0, 1))) / 2
    up = scene.ground.normal if scene.ground else np.array([0, -1.0, 0])
    turn = torch.from_numpy(Rotation.from_rotvec(np.radians(degrees) * up).as_matrix()).float()
    corners = (corners - middle) @ turn.T
    corners = corners / corners[..., :2].abs().max() + torch.tensor([0, 0, 12.0])
    camera = volparts.Camera.from_focal(10 * SIDE, (2 * SIDE, 2 * SIDE))
    triangles = torch.arange(3 * len(corners)).view(-1, 3)
    seen = rasterize(corners.view(1, -1, 3), triangles, torch.tensor(camera.K).float()[None], camera.size)[0]
    light = torch.nn.functional.normalize(triangle_normals(corners), dim=1) @ torch.tensor([-0.35, -0.6, -0.72])
    shades = torch.cat([colours * (0.6 + 0.4 * light[:, None]), torch.full((1, 3), 255)])
    return Image.fromarray(shades[seen].byte().numpy()).reduce(2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("scenes", nargs="*", default=SHOWN, help="LAYOUT:NUMBER")
    parser.add_argument("--degrees", type=float, default=70)
    arguments = parser.parse_args()
    model = volparts.load()
    vocabulary = load_vocabulary("paper")
    sheet = Image.new("RGB", (SIDE * len(arguments.scenes), 2 * SIDE), "white")
    for column, name in enumerate(arguments.scenes):
        layout, number = name.split(":")
        rendered = render_scene(vocabulary, "test", int(number), layout=layout, size=(448, 448), fill=0.8)
        scene = model(rendered.image, rendered.camera)
        sheet.paste(draw_overlay(rendered.image, scene).resize((SIDE, SIDE)), (column * SIDE, 0))
        if scene.parts:
            sheet.paste(side_view(scene, arguments.degrees), (column * SIDE, SIDE))
    sheet.save(arguments.output, quality=88)
