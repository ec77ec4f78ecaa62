"""Path tracing of a layout with Mitsuba."""

from importlib import import_module
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from dotmo.data.noise import add_sensor_noise
from dotmo.data.render.layout import Layout, Material, Primitive
from dotmo.data.render.lighting import Lighting, make_rgb_spectrum
from dotmo.errors import import_extra

FIELD_OF_VIEW_DEGREES = 55.0  # Horizontal.
SUPERSAMPLING_FACTOR = 2
LEAVES_PER_SPHERE = 700


def _denoise_irradiance(irradiance: np.ndarray, normal: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Apply an edge-avoiding à-trous filter, guided by (H, W, 3) normals and (H, W) depth."""
    height, width = depth.shape
    guide = np.dstack([3 * normal, 25 * np.log(depth + 1e-3)]).astype(np.float32)
    for dilation in (1, 2, 3, 5, 8):
        padded_irradiance = cv2.copyMakeBorder(irradiance, *[dilation] * 4, cv2.BORDER_REFLECT)
        padded_guide = cv2.copyMakeBorder(guide, *[dilation] * 4, cv2.BORDER_REFLECT)
        weighted_sum = np.zeros_like(irradiance)
        weight_sum = np.zeros_like(depth)
        for top, left in dilation * np.indices((3, 3)).reshape(2, -1).T:
            window = np.s_[top : top + height, left : left + width]
            difference = padded_guide[window] - guide
            weight = np.exp(-np.einsum("hwc,hwc->hw", difference, difference))
            weighted_sum += weight[..., None] * padded_irradiance[window]
            weight_sum += weight
        irradiance = weighted_sum / weight_sum[..., None]
    return irradiance


def _make_container(plugin_type: str, children: list[Any]) -> dict[str, Any]:
    return {"type": plugin_type, **{f"item{index}": child for index, child in enumerate(children)}}


def _make_path_integrator(bounce_count: int) -> dict[str, Any]:
    return {"type": "path", "max_depth": bounce_count + 1}


class Tracer:
    """Renders one layout under any lighting and from any camera position, reusing its materials.

    Args:
        layout: Scene geometry.
        size: Output (width, height) in pixels.
    """

    def __init__(self, layout: Layout, size: tuple[int, int]) -> None:
        self.mitsuba = import_extra("mitsuba", "render", "Rendering")
        self.mitsuba.set_variant("scalar_rgb")
        drjit = import_module("drjit")
        # Mitsuba 3.10 deadlocks in `load_dict` without a worker thread, and it starts none on a single core.
        drjit.set_thread_count(max(drjit.thread_count(), 2))
        self.layout = layout
        self.size = size
        self._bsdf_cache: dict[int, Any] = {}
        self._shapes = [self._make_shape(primitive) for primitive in layout.primitives + layout.windows]

    def _make_texture(self, pixels: np.ndarray, uv_scale: float) -> dict[str, Any]:
        bitmap = self.mitsuba.Bitmap(np.ascontiguousarray(pixels, np.float32))
        to_uv = self.mitsuba.ScalarTransform3f().scale([uv_scale, uv_scale])
        return {"type": "bitmap", "bitmap": bitmap, "raw": True, "to_uv": to_uv, "wrap_mode": "mirror"}

    def _get_bsdf(self, material: Material) -> Any:
        if id(material) not in self._bsdf_cache:
            reflectance = self._make_texture(material.albedo, material.uv_scale)
            bsdf: dict[str, Any] = {"type": "diffuse", "reflectance": reflectance}
            if material.bump_map is not None:
                height = self._make_texture(cv2.GaussianBlur(material.bump_map, (0, 0), 1), material.uv_scale)
                scale = 0.002 if self.layout.is_indoor else 0.03
                bsdf = {"type": "bumpmap", "height": height, "bsdf": bsdf, "scale": scale}
            self._bsdf_cache[id(material)] = self.mitsuba.load_dict(bsdf)
        return self._bsdf_cache[id(material)]

    def _make_shape(self, primitive: Primitive) -> dict[str, Any]:
        to_world = (
            self.mitsuba.ScalarTransform4f()
            .translate(list(map(float, primitive.center)))
            .rotate([0, 1, 0], float(primitive.yaw_degrees))
            .scale(list(map(float, primitive.half_extents)))
        )
        return {"type": primitive.shape_type, "to_world": to_world, "bsdf": self._get_bsdf(primitive.material)}

    def _sample_foliage_mesh(self, rng: Generator) -> Any:
        """Sample one triangle per leaf. Each frame has new leaves, which simulates wind and seasons."""
        triangles = []
        for center, radius in self.layout.foliage_spheres:
            leaf_centers = center + rng.normal(0, radius / 2.2, (LEAVES_PER_SPHERE, 1, 3))
            triangles.append(leaf_centers + rng.normal(0, radius / 14, (LEAVES_PER_SPHERE, 3, 3)))
        positions = np.concatenate(triangles).astype(np.float32).reshape(-1, 3)
        faces = np.arange(len(positions), dtype=np.uint32).reshape(-1, 3)
        mesh = self.mitsuba.Mesh("foliage", faces=faces, positions=positions, face_normals=True)
        bsdf = {"type": "diffuse", "reflectance": make_rgb_spectrum(np.array([0.08, 0.17, 0.04]))}
        mesh.set_bsdf(self.mitsuba.load_dict({"type": "twosided", "bsdf": bsdf}))
        return mesh

    def _make_emissive_shapes(self, lighting: Lighting) -> list[dict[str, Any]]:
        """Return emissive windows and bulbs. They are only visible to the camera, and do not illuminate the scene."""
        shapes = []
        for window, radiance in zip(self.layout.windows, lighting.window_radiance):
            if radiance:
                pane = Primitive("cube", np.add(window.center, (0, 0, 0.02)), window.half_extents, window.material)
                shapes.append((self._make_shape(pane), radiance * np.array([1.3, 1, 0.6])))
        for emitter in lighting.emitters:
            if emitter["type"] == "point":
                radius = 0.035 if self.layout.is_indoor else 0.16
                bulb = {"type": "sphere", "center": emitter["position"], "radius": radius}
                shapes.append((bulb, np.array(emitter["intensity"]["value"]) / (np.pi * radius**2)))
        return [{**shape, "emitter": {"type": "area", "radiance": make_rgb_spectrum(rgb)}} for shape, rgb in shapes]

    def _make_look_at(self, origin: Any, target: Any) -> Any:
        return self.mitsuba.ScalarTransform4f().look_at(list(origin), list(target), [0, 1, 0])

    def _resolve_transform(self, emitter: dict[str, Any]) -> dict[str, Any]:
        """Replace a spot light's `origin` and `target` with `to_world`."""
        emitter = dict(emitter)
        if "origin" in emitter:
            emitter["to_world"] = self._make_look_at(emitter.pop("origin"), emitter.pop("target"))
        return emitter

    def _make_sensor(self, eye: np.ndarray) -> dict[str, Any]:
        width, height = (side * SUPERSAMPLING_FACTOR for side in self.size)
        return {
            "type": "perspective",
            "fov": FIELD_OF_VIEW_DEGREES,
            "to_world": self._make_look_at(eye.tolist(), self.layout.target.tolist()),
            "film": {"type": "hdrfilm", "width": width, "height": height, "rfilter": {"type": "box"}},
        }

    def _downsample(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(cv2.GaussianBlur(image, (0, 0), 0.8), self.size, interpolation=cv2.INTER_AREA)

    def render(self, lighting: Lighting, eye: np.ndarray, rng: Generator) -> np.ndarray:
        """Render one frame. Sky light and indirect light are denoised, and direct light from emitters is not.

        Args:
            lighting: Light sources and noise level.
            eye: (3,) camera position in meters. The camera looks at the layout's target.
            rng: Generator for the foliage, the sampler's seed and the sensor noise.

        Returns:
            Linear float32 (H, W, 3).
        """
        mitsuba = self.mitsuba
        sensor = self._make_sensor(eye)
        foliage = self._sample_foliage_mesh(rng)
        seed = int(rng.integers(2**10))

        # With one sample per subpixel and a common seed, all passes hit the same points and can be subtracted exactly.
        def render_passes(objects: list[Any], *integrators: dict[str, Any]) -> list[np.ndarray]:
            scene = mitsuba.load_dict(_make_container("scene", [*objects, foliage, sensor]), optimize=False)
            passes = [
                mitsuba.render(scene, integrator=mitsuba.load_dict(integrator), spp=1, seed=seed)
                for integrator in integrators
            ]
            return [self._downsample(np.nan_to_num(np.array(image))) for image in passes]

        sky = {"type": "envmap", "bitmap": mitsuba.Bitmap(lighting.sky)}
        (image,) = render_passes([*self._shapes, sky, *self._make_emissive_shapes(lighting)], _make_path_integrator(0))

        # The AOV integrator's cost per sample grows with the number of top-level shapes, so it gets one instance.
        group = mitsuba.load_dict(_make_container("shapegroup", self._shapes), optimize=False)
        aov_integrator = {"type": "aov", "aovs": "a:albedo,n:geo_normal,d:depth"}
        (aovs,) = render_passes([group, {"type": "instance", "group": group}], aov_integrator)
        albedo, normal, depth = np.split(aovs[..., -7:], [3, 6], axis=2)

        (ambient,) = render_passes([*self._shapes, sky | {"visibility": "secondary"}], _make_path_integrator(2))
        for emitter in lighting.emitters:
            objects = [*self._shapes, self._resolve_transform(emitter)]
            direct, total = render_passes(objects, _make_path_integrator(1), _make_path_integrator(2))
            image = image + direct
            ambient = ambient + total - direct
        irradiance = _denoise_irradiance(ambient.clip(0) / (albedo + 1e-3), normal, depth[..., 0])
        return add_sensor_noise(image + albedo * irradiance, lighting.noise, rng).astype(np.float32)
