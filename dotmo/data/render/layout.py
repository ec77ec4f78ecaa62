"""Random room and street geometry, independent of the renderer. Y is up, lengths are meters, cameras face -Z."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from dotmo.data.render import textures

Vector = Sequence[float] | np.ndarray


@dataclass
class Material:
    """A diffuse material with an (H, W, 3) albedo and an optional (H, W) bump map, both tiled `uv_scale` times."""

    albedo: np.ndarray
    bump_map: np.ndarray | None = None
    uv_scale: float = 1.0


@dataclass
class Primitive:
    """A scaled and rotated "cube" or "sphere". `shape_type` is Mitsuba's plugin name."""

    shape_type: str
    center: Vector
    half_extents: Vector
    material: Material
    yaw_degrees: float = 0.0


@dataclass
class Layout:
    """The geometry of one scene.

    Attributes:
        is_indoor: Whether the scene is a room.
        eye: Default camera position.
        target: Point that the camera looks at.
        lamp_bounds: Minimum and maximum corner of the box in which lamps are sampled.
        primitives: Geometry that never emits light.
        windows: Window panes, which may be emissive at night.
        foliage_spheres: Center and radius of each cluster of leaves.
    """

    is_indoor: bool
    eye: np.ndarray
    target: np.ndarray
    lamp_bounds: tuple[Vector, Vector]
    primitives: list[Primitive] = field(default_factory=list)
    windows: list[Primitive] = field(default_factory=list)
    foliage_spheres: list[tuple[Vector, float]] = field(default_factory=list)

    def add_box(self, center: Vector, half_extents: Vector, material: Material, yaw_degrees: float = 0.0) -> None:
        self.primitives.append(Primitive("cube", center, half_extents, material, yaw_degrees))


def _sample_material(
    rng: Generator, texture_images: Sequence[np.ndarray], image_probability: float, uv_scale: float = 1
) -> Material:
    albedo = textures.sample_albedo(rng, texture_images, image_probability)
    bump_map = np.log(albedo.mean(2)) * rng.uniform(0, 2) + textures.sample_fractal_noise(rng, 0.7)
    return Material(albedo, bump_map if rng.random() < 0.5 else None, uv_scale)


def _add_table_with_objects(layout: Layout, rng: Generator, texture_images: Sequence[np.ndarray]) -> None:
    x = rng.uniform(-2.3, 2.3)
    z = rng.uniform(-2.1, -0.2)
    table_extents = rng.uniform(0.2, 0.55, 3)
    table_material = _sample_material(rng, texture_images, image_probability=0.6)
    layout.add_box((x, table_extents[1], z), table_extents, table_material, rng.uniform(0, 90))
    for _ in range(rng.integers(2, 6)):
        extents = rng.uniform(0.04, 0.17, 3)
        shape_type = "sphere" if rng.random() < 0.3 else "cube"
        if shape_type == "sphere":
            extents = np.full(3, extents[0])
        center = (x + rng.uniform(-0.25, 0.25), 2 * table_extents[1] + extents[1], z + rng.uniform(-0.25, 0.25))
        material = _sample_material(rng, texture_images, image_probability=0.8)
        layout.primitives.append(Primitive(shape_type, center, extents, material, rng.uniform(0, 90)))


def sample_room_layout(rng: Generator, texture_images: Sequence[np.ndarray]) -> Layout:
    """Sample a room with side windows, posters, tables and a plant.

    Args:
        rng: Random number generator.
        texture_images: Linear (H, W, 3) images to crop textures from. May be empty.

    Returns:
        An indoor layout.
    """
    eye = np.array([rng.uniform(-1, 1), rng.uniform(1.3, 1.8), 2.0])
    target = np.array([-0.4 * eye[0], 1.1, -2.0])
    layout = Layout(is_indoor=True, eye=eye, target=target, lamp_bounds=((-1.5, 1.3, -2.1), (1.5, 2.4, -0.2)))
    wall_material = _sample_material(rng, texture_images, image_probability=0.1, uv_scale=2)
    floor_material = _sample_material(rng, texture_images, image_probability=0.2, uv_scale=2)
    layout.add_box((0, -0.1, 0), (3, 0.1, 3), floor_material)
    layout.add_box((0, 3.1, 0), (3, 0.1, 3), wall_material)
    layout.add_box((0, 1.5, -2.6), (3, 1.5, 0.1), wall_material)
    # Each side wall is a sill with mullions, which admit sunlight and cast striped shadows.
    for x in (-3, 3):
        layout.add_box((x, 0.4, 0), (0.08, 0.4, 3), wall_material)
        for z in np.arange(-2.4, 3, 0.8):
            layout.add_box((x, 1.9, z), (0.08, 1.1, rng.uniform(0.04, 0.3)), wall_material)
    for poster_index in range(7):
        center = (rng.uniform(-2.5, 2.5), rng.uniform(1.3, 2.6), -2.47 + 0.004 * poster_index)
        extents = (*rng.uniform(0.25, 0.6, 2), 0.02)
        layout.add_box(center, extents, _sample_material(rng, texture_images, image_probability=1))
    for _ in range(7):
        _add_table_with_objects(layout, rng, texture_images)
    layout.foliage_spheres.append(((rng.uniform(-2.3, 2.3), 1.2, -1.6), 0.35))
    return layout


def _add_building(layout: Layout, rng: Generator, texture_images: Sequence[np.ndarray], x: float, z: float) -> None:
    half_width = rng.uniform(2, 4.5)
    half_height = rng.uniform(2.5, 6) - z / 9
    half_depth = rng.uniform(2, 4)
    facade_z = z + half_depth
    roof_y = 2 * half_height
    trim_material = _sample_material(rng, texture_images, image_probability=0)
    wall_material = _sample_material(rng, texture_images, image_probability=0.35)
    layout.add_box((x, half_height, z), (half_width, half_height, half_depth), wall_material)
    layout.add_box((x, roof_y, z), (half_width + 0.3, 0.15, half_depth + 0.3), trim_material)

    glass_materials = [Material(np.full((2, 2, 3), albedo, np.float32)) for albedo in (0.03, 0.06, 0.2)]
    pane_extents = (*rng.uniform(0.25, 0.55, 2), 0.03)
    for pane_y in np.arange(3.5, roof_y - 1, rng.uniform(1.8, 2.8)):
        for pane_x in np.arange(x - half_width + 0.9, x + half_width - 0.6, 2 * pane_extents[0] + 1):
            if rng.random() < 0.75:
                glass_material = glass_materials[rng.integers(3)]
                layout.windows.append(Primitive("cube", (pane_x, pane_y, facade_z), pane_extents, glass_material))
                sill_extents = (pane_extents[0] + 0.15, rng.choice([0.06, 0.25]), rng.uniform(0.1, 0.45))
                sill_y = pane_y - pane_extents[1] - sill_extents[1]
                layout.add_box((pane_x, sill_y, facade_z), sill_extents, trim_material)

    # Two signs on the facade and two boxes on the roof.
    for index in range(2):
        sign_center = (x + rng.uniform(-1, 1) * (half_width - 1), rng.uniform(1, 3), facade_z + 0.1 + 0.02 * index)
        sign_extents = (*rng.uniform(0.5, 1.3, 2), 0.08)
        layout.add_box(sign_center, sign_extents, _sample_material(rng, texture_images, image_probability=1))
        box_extents = rng.uniform(0.2, 0.9, 3)
        box_center = (x + rng.uniform(-1, 1) * half_width, roof_y + box_extents[1], facade_z - 1)
        layout.add_box(box_center, box_extents, trim_material)


def sample_street_layout(rng: Generator, texture_images: Sequence[np.ndarray]) -> Layout:
    """Sample an outdoor scene with two rows of buildings, boxes and trees.

    Args:
        rng: Random number generator.
        texture_images: Linear (H, W, 3) images to crop textures from. May be empty.

    Returns:
        An outdoor layout.
    """
    eye = np.array([rng.uniform(-7, 7), rng.uniform(2, 11), rng.uniform(16, 24)])
    target = np.array([0.0, 5.0, -6.0])
    layout = Layout(is_indoor=False, eye=eye, target=target, lamp_bounds=((-10, 2.5, 0), (10, 7, 5)))
    ground_material = _sample_material(rng, texture_images, image_probability=0.1, uv_scale=9)
    layout.add_box((0, -0.1, 0), (60, 0.1, 60), ground_material)
    for row_z in (-6, -18):
        for lot_x in range(-24, 25, 8):
            _add_building(layout, rng, texture_images, lot_x + rng.uniform(-1, 1), row_z + rng.uniform(-3, 3))
    for _ in range(22):
        extents = rng.uniform(0.3, 1.1, 3)
        center = (rng.uniform(-13, 13), extents[1], rng.uniform(0, 10))
        material = _sample_material(rng, texture_images, image_probability=0.7)
        layout.add_box(center, extents, material, rng.uniform(0, 90))
    trunk_material = _sample_material(rng, texture_images, image_probability=0)
    for _ in range(rng.integers(2, 6)):
        x = rng.uniform(-15, 15)
        z = rng.uniform(1, 8)
        half_height = rng.uniform(1.3, 2.5)
        layout.add_box((x, half_height, z), (0.12, half_height, 0.12), trunk_material)
        layout.foliage_spheres.append(((x, 2 * half_height, z), rng.uniform(1, 2)))
    return layout
