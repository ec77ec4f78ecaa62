"""Scenes, warps, the renderer and the bundled samples."""
