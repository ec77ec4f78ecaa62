"""Black-box search of an operator's settings, scored by validation."""

from collections.abc import Mapping, Sequence

import torch
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm import tqdm

from dotmo.errors import InputError
from dotmo.operators.base import Operator
from dotmo.operators.registry import build_operator
from dotmo.training.validation import Validator


def search_settings(
    operator: Operator,
    scores: dict[str, float],
    choices: Mapping[str, Sequence[float]],
    rounds: int,
    validator: Validator,
    device: torch.device,
    logger: TensorBoardLogger,
) -> tuple[Operator, dict[str, float]]:
    """Run a coordinate search, which keeps a changed setting only if `merit` increases.

    Args:
        operator: The starting point. It is not modified.
        scores: Its validation scores.
        choices: Candidate values of each setting. Settings that the operator lacks are ignored.
        rounds: Number of passes over all settings.
        validator: Scores the candidates.
        device: Where the candidates run.
        logger: Receives each candidate's `merit`.

    Returns:
        The best operator, and its scores with the number of `candidates`.
    """
    keys = [key for key in choices if key in operator.settings]
    if not keys:
        raise InputError(f"search.choices names none of this operator's settings ({', '.join(operator.settings)})")
    best = operator
    evaluated_settings = [operator.settings]
    trials = [(key, value) for key in keys for value in choices[key]]
    for key, value in tqdm(trials * rounds, "search", disable=None):
        if (settings := {**best.settings, key: value}) in evaluated_settings:
            continue
        evaluated_settings.append(settings)
        candidate = build_operator(settings).to(device).eval()
        candidate.load_state_dict(best.state_dict())
        if (candidate_scores := validator(candidate, device))["merit"] > scores["merit"]:
            best, scores = candidate, candidate_scores
        logger.log_metrics({"search/merit": candidate_scores["merit"]}, len(evaluated_settings))
    return best, {**scores, "candidates": len(evaluated_settings)}
