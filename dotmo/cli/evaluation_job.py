"""Runs an evaluation config, and writes its tables, CSV, JSON and report."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from tqdm import tqdm

from dotmo.api import DEFAULT_OPERATOR, load, select_device
from dotmo.cli.hydra_app import check_config, to_optional_path
from dotmo.config import CONFIG_DIRECTORY, read_yaml
from dotmo.data.scenes import list_scene_directories
from dotmo.errors import InputError, check_integer_range
from dotmo.evaluation.protocol import UNTOUCHED, Method, Protocol, SceneResult
from dotmo.evaluation.report import write_report
from dotmo.evaluation.results import CSV_NAME, JSON_NAME, format_table, write_results
from dotmo.features.extractor import load_extractor
from dotmo.io.ownership import check_overwrite, write_owned_file
from dotmo.operators.base import Operator


def _to_unique_names(value: object) -> list[str]:
    """Convert one name or a list of names to a list without duplicates."""
    return list(dict.fromkeys([value] if isinstance(value, str) else map(str, value)))  # type: ignore[call-overload]


def _load_operators(config: DictConfig) -> dict[str, Operator | None]:
    """`untouched` is added if it is the baseline, and `default` resolves to the operator that `dotmo map` uses."""
    names = [DEFAULT_OPERATOR if name == "default" else name for name in _to_unique_names(config.operators)]
    if config.baseline == UNTOUCHED and UNTOUCHED not in names:
        names.insert(0, UNTOUCHED)
    operators = {name: None if name == UNTOUCHED else load(name) for name in names}
    if config.model:
        operators[Path(config.model).name] = load(Path(config.model))
    return operators


def _validate_overrides(protocol: Protocol, config: DictConfig, override_keys: Sequence[str]) -> None:
    """Raise if a setting that the protocol does not use was overridden."""
    keys = list(override_keys)
    if config.leave_one_out.operators:  # An experiment file can set it too.
        keys.append("leave_one_out.operators")
    for key in keys:
        if key.partition(".")[0] in protocol.unused_settings:
            raise InputError(f"{key.replace('feature_names', 'features')}: this protocol does not use it; remove it")


def _get_fold_model_path(output_directory: Path, operator: str, scene_directory: Path) -> Path:
    return output_directory / "folds" / operator / scene_directory.name / "model.safetensors"


def _resolve_baseline(requested: str | None, names: list[str], is_overridden: bool) -> str:
    """If `requested` is not in `names`, the default from evaluate.yaml falls back to the first name; others raise."""
    requested = DEFAULT_OPERATOR if requested == "default" else requested
    if requested in names:
        return requested
    if requested is not None and (
        is_overridden or requested != read_yaml(CONFIG_DIRECTORY / "evaluate.yaml")["baseline"]
    ):
        raise InputError(f"baseline={requested}: not among the operators compared; choose from {', '.join(names)}")
    return names[0]


def _validate_columns(columns: Sequence[str], result: SceneResult) -> None:
    for row in result.rows[:1]:
        if not columns or set(columns) - set(row.scores):
            raise InputError(f"protocol.columns={list(columns)}: choose from {', '.join(row.scores)}")


def _train_without_each_scene(
    config: DictConfig, scene_directories: list[Path], output_directory: Path
) -> dict[tuple[str, Path], Operator]:
    """Train the leave-one-scene-out models; return them by operator name and held-out scene directory."""
    from dotmo.cli.training_job import get_data_settings, prepare_training, train_model
    from dotmo.datasets.loading import load_training_scenes
    from dotmo.training.dataset import create_training_data
    from dotmo.training.svr.regression import SampleCache

    if len(scene_directories) < 2:
        raise InputError(f"{scene_directories[0].parent}: leaving one scene out needs two or more; add scenes")
    models = {}
    cache: SampleCache = {}
    for name in _to_unique_names(config.leave_one_out.operators):
        user_overrides = config.leave_one_out.overrides
        overrides = [f"operator={name}", *user_overrides.all, *user_overrides.get(name, [])]
        with (
            nullcontext()
            if GlobalHydra.instance().is_initialized()
            else initialize_config_module("dotmo.conf", version_base="1.3")
        ):
            training_config = compose("train", overrides)
        check_config(training_config)
        data_settings = get_data_settings(training_config)
        scenes = load_training_scenes(scene_directories, data_settings)
        for held_out in tqdm(scene_directories, f"training {name}", disable=None):
            training_scenes = [scene for directory, scene in zip(scene_directories, scenes) if directory != held_out]
            data = create_training_data(training_scenes, data_settings)
            model_path = _get_fold_model_path(output_directory, name, held_out)
            # A new directory for every fold, or training would resume a run on other scenes.
            with TemporaryDirectory(prefix="dotmo-") as run_directory:
                train_model(*prepare_training(training_config), data, Path(run_directory), cache)
                write_owned_file(model_path, Path(run_directory, model_path.name).read_bytes())
            models[name, held_out] = load(model_path)
    return models


def evaluate(config: DictConfig, output_directory: Path, override_keys: Sequence[str] = ()) -> None:
    """Run an evaluation, print its tables, and write its result files.

    Args:
        config: The composed `evaluate.yaml`.
        output_directory: Receives `results.csv`, `results.json`, `report.html` and the leave-one-out models.
        override_keys: The keys that were overridden on the command line.
    """
    check_integer_range(0, 2**31, seed=config.seed)
    protocol: Protocol = instantiate(config.protocol, _convert_="all")
    _validate_overrides(protocol, config, override_keys)
    device = select_device(config.device)
    scene_directories = protocol.find_scenes(to_optional_path(config.data.root), list(config.data.scenes))
    fit_directories = list_scene_directories(to_optional_path(config.fit_root))
    operators = _load_operators(config)
    uses_features = "feature_names" not in protocol.unused_settings
    feature_names = _to_unique_names(config.feature_names) if uses_features else []
    extractors = [load_extractor(name, dict(config.weights), device) for name in feature_names]
    retrained_names = _to_unique_names(config.leave_one_out.operators)
    if (uses_features and not extractors) or not (operators or retrained_names):
        raise InputError("nothing to compare; name at least one operator and one feature")
    retrained_by_label = {f"{name} (left out)": name for name in retrained_names}
    baseline = _resolve_baseline(config.baseline, [*operators, *retrained_by_label], "baseline" in override_keys)

    report_path = output_directory / "report.html"
    check_overwrite(report_path, output_directory / CSV_NAME, output_directory / JSON_NAME)
    check_overwrite(
        *(
            _get_fold_model_path(output_directory, name, scene)
            for name in retrained_names
            for scene in scene_directories
        )
    )
    for scene_directory in scene_directories:
        protocol.validate_scene(scene_directory)
    fold_models = _train_without_each_scene(config, scene_directories, output_directory) if retrained_names else {}

    result = SceneResult()
    fitted_methods = {}
    for index, scene_directory in enumerate(tqdm(scene_directories, "evaluating", unit="scene", disable=None)):
        # PCA and ZCA are never fitted on the scene under test.
        other_scenes = [directory for directory in fit_directories if directory.resolve() != scene_directory.resolve()]
        fold_operators = {label: fold_models[name, scene_directory] for label, name in retrained_by_label.items()}
        methods = []
        for name, operator in (operators | fold_operators).items():
            key = (name, id(operator), tuple(other_scenes))
            if key not in fitted_methods:
                fitted_methods[key] = Method(name, operator, extractors, device)
                fitted_methods[key].fit_extractors(other_scenes)
            methods.append(fitted_methods[key])
        control_directory = scene_directories[index - 1] if len(scene_directories) > 1 else None
        scene_result = protocol.run(scene_directory, control_directory, methods, to_optional_path(config.cache))
        result.rows += scene_result.rows
        _validate_columns(protocol.columns, result)
        if index < config.pictured_scenes:
            result.visualizations |= scene_result.visualizations

    content = protocol.summarize_results(result.rows, baseline)
    write_results(output_directory, content.rows, content.summaries)
    write_report(report_path, content, result.visualizations, OmegaConf.to_yaml(config))
    for title, table in content.tables.items():
        print(f"\n{title}", format_table(table), sep="\n")
    print(f"\n{content.note}\nReport: {report_path}")
