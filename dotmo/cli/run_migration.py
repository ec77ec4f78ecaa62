"""Run directories of earlier releases: format 1 (commit 012ba96) and format 2 (commit eac56e5)."""

import json
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from dotmo.api import WEIGHTS_DIRECTORY
from dotmo.cli.run_inputs import TEACHER_KEY, get_model_sources, load_model_file
from dotmo.config import read_group
from dotmo.io.models import ModelFile, compute_checksum, migrate_format_1_settings, read_model
from dotmo.io.ownership import hash_file
from dotmo.training.checkpoints import VersionedCheckpointIO
from dotmo.training.dataset import TrainingData
from dotmo.training.objectives.tracks import TRACKED_FRACTION

# The settings and the weight file's digest of each shipped model, by format and name.
RELEASED_MODELS = Path(__file__).with_name("released_models.json")
TEACHER_PREFIX = "objective.terms.imitation.loss.teacher."
# Prefixes of `_target_` values, and where they have moved.
MOVED_TARGETS = {
    "training.targets.": "training.svr.targets.",
    "training.pairs.sampler.PairSettings": "training.pairs.settings.PairSettings",
    "training.svr.SvrSettings": "training.svr.solver.SvrSettings",
    **{
        f"training.{module}.": f"training.objectives.{module}."
        for module in ("descriptor_losses", "detector_losses", "expected_matches", "soft_matches")
    },
}


def _fill_missing_keys(settings: dict[str, Any], defaults: dict[str, Any]) -> Any:
    return OmegaConf.to_container(OmegaConf.merge(defaults, settings))


def _convert_format_1(settings: dict[str, Any]) -> None:
    settings["consumer"] = read_group("consumer", "opencv")
    settings["operator"] = migrate_format_1_settings(settings["operator"])
    tune = settings.setdefault("guidance", {}).get("tune", {})
    if tune:
        tune["keypoints"] = round(tune["keypoints"] / TRACKED_FRACTION)
    if term := settings["objective"].get("soft_matches"):
        settings["consumer"]["keypoints"] = term["loss"].pop("stock_keypoints")
        term["counts_keypoints"] = True
        term["loss"] = read_group("objective", "soft_matches")["soft_matches"]["loss"] | term["loss"]
        tune["spectrum_pull"] = None


def migrate_settings(settings: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Convert stored run settings to the current schema.

    Args:
        settings: The config groups in the run's `settings.json`.
        format_version: The format of that file.

    Returns:
        The settings. Keys added since then have their values from conf/data/scenes.yaml and conf/guidance/cnn.yaml.
    """
    text = json.dumps(settings)
    for old_prefix, new_prefix in MOVED_TARGETS.items():
        text = text.replace(f'"dotmo.{old_prefix}', f'"dotmo.{new_prefix}')
    settings = json.loads(text)
    if format_version == 1:
        _convert_format_1(settings)
    settings.setdefault("validation_seed", settings["seed"])  # The stored scores were measured on this seed's pairs.
    settings["data"] = _fill_missing_keys(settings["data"], read_group("data", "scenes"))
    if tune := settings.setdefault("guidance", {}).get("tune"):
        defaults = read_group("guidance", "cnn")["tune"]
        settings["guidance"]["tune"] = _fill_missing_keys(tune, defaults | {"optimiser": {}})
    return settings


def compute_format_2_digests(data: TrainingData) -> dict[str, str]:
    """Format 2 recorded only the names and sizes of each scene's frames, and the number of `data.photos`."""
    paths: dict[str, set[Path]] = defaultdict(set)
    for scene in (*data.sources.scenes, *data.validation):
        paths[scene.name].update(scene.paths)
    return {
        name: sha256(repr(sorted((path.name, path.stat().st_size) for path in files)).encode()).hexdigest()[:16]
        for name, files in paths.items()
    } | {"data.photos": str(len(data.sources.photos.images) if data.sources.photos else 0)}


def recover_shipped_model(config: DictConfig, key: str, format_version: int, checkpoint_path: Path) -> ModelFile:
    """Rebuild a shipped model as the release that started the run had it. Formats 1 and 2 kept no snapshot.

    Args:
        config: The run's config.
        key: The config key that names the model.
        format_version: The format of the run's `settings.json`.
        checkpoint_path: The run's checkpoint. It need not exist.

    Returns:
        The model. Where its weights are neither shipped any more nor in the checkpoint, the checkpoint's best weights
        replace them, which affects only the `before` scores.
    """
    sources = get_model_sources(config)
    name = sources[key]
    released = json.loads(RELEASED_MODELS.read_bytes())[str(format_version)].get(name)
    if released is None:
        return load_model_file(name)
    settings = migrate_format_1_settings(released["settings"]) if format_version == 1 else released["settings"]
    weights_path = WEIGHTS_DIRECTORY / f"{name}.safetensors"
    if weights_path.is_file() and hash_file(weights_path) == released["file_sha256"]:
        return ModelFile(settings, read_model(weights_path).weights)
    if not checkpoint_path.exists():
        return load_model_file(name)
    checkpoint = VersionedCheckpointIO().load_checkpoint(checkpoint_path)
    if name == sources.get(TEACHER_KEY):
        state = checkpoint["state_dict"]
        teacher_keys = [state_key for state_key in state if state_key.startswith(TEACHER_PREFIX)]
        return ModelFile(settings, {key.removeprefix(TEACHER_PREFIX): state[key] for key in teacher_keys})
    if width := config.guidance.tune.width:
        settings["width"] = width
    return ModelFile(settings, checkpoint["dotmo"]["weights"])


def is_legacy_report(path: Path) -> bool:
    """Formats 1 and 2 kept no manifest, so a report is recognized by its keys."""
    with suppress(OSError, ValueError):
        report = json.loads(path.read_bytes())
        return isinstance(report, dict) and {"score", "stock", "merit"} <= set(report)
    return False


def is_legacy_model(path: Path, checkpoint_path: Path) -> bool:
    """A run's own model file has the best weights of its checkpoint, if it has a checkpoint."""
    try:
        model = read_model(path)
    except ValueError:
        return False
    if not checkpoint_path.exists():
        return True
    best_weights = VersionedCheckpointIO().load_checkpoint(checkpoint_path)["dotmo"]["weights"]
    return compute_checksum(model) == compute_checksum(ModelFile(model.settings, best_weights))
