"""Membership inference with reference models (after Carlini and others, 2022).

A row that is hard to predict has a large error whether it was trained on or not. So the attack
asks how a model's error on a row compares with that of models trained with and without the row.
The error is the root of the row's deviance, which for a number is its absolute error.
"""

import math

import numpy as np

from fedxai_core.codec import Bools, Floats, Value
from fedxai_core.model.file import Estimate
from fedxai_core.schema import Rows
from fedxai_security.audit.attacks.pipeline import Pipeline

MODELS, _MOST_TARGETS = 12, 2000
# Student's t at 97.5%, for MODELS - 1 degrees of freedom.
_T = 2.201


class MembershipAttack(Value, frozen=True):
    """Each of `models` is attacked in turn, with the others for reference, on `targets` rows."""

    models: int
    targets: int
    auc: Estimate


def auc_of(scores: Floats, members: Bools) -> float:
    """The chance that a member scores above a non-member. A tie counts half."""
    inside, outside = scores[members], np.sort(scores[~members])
    if not (len(inside) and len(outside)):
        return 0.5
    below = np.searchsorted(outside, inside, "left") + np.searchsorted(outside, inside, "right")
    return float(below.mean() / 2 / len(outside))


def _scores(errors: Floats, references: Floats, members: Bools) -> Floats:
    """The log-likelihood ratio of in to out, for errors that are normal with one variance."""
    usual = references.mean(axis=0)
    inside, outside = (
        ((references * side).sum(axis=0) + usual) / (side.sum(axis=0) + 1)
        for side in (members, ~members)
    )
    variance = ((references - np.where(members, inside, outside)) ** 2).mean(axis=0)
    # A few references measure the gap poorly, and training is known to lower the error.
    gap = np.maximum(outside - inside, 0) + np.sqrt(variance) / 2
    scores: Floats = gap * ((inside + outside) / 2 - errors) / variance.clip(1e-300)
    return scores


def attack_membership(
    pipeline: Pipeline, rows: Rows, random: np.random.Generator
) -> MembershipAttack:
    """Half of the rows at most are targets, each in a model on the toss of a coin."""
    targets = random.permutation(len(rows))[: min(len(rows) // 2, _MOST_TARGETS)]
    members = random.random((MODELS, len(targets))) < 0.5
    errors = np.empty(members.shape)
    for model, chosen in enumerate(members):
        trained = np.ones(len(rows), bool)
        trained[targets] = chosen
        predictor = pipeline.run(rows[trained]).model.predictor
        deviances = predictor.loss.values(predictor.scores(rows.x[targets]), rows[targets])
        errors[model] = np.sqrt(deviances.clip(0))
    errors /= np.median(errors) or 1
    aucs = [
        auc_of(_scores(errors[model], errors[others], members[others]), members[model])
        for model, others in enumerate(~np.eye(MODELS, dtype=bool))
    ]
    # Each model is also the others' reference, which at most doubles the variance of the mean.
    mean, margin = float(np.mean(aucs)), _T * float(np.std(aucs, ddof=1)) * math.sqrt(2 / MODELS)
    auc = Estimate(mean, max(0.0, mean - margin), min(1.0, mean + margin))
    return MembershipAttack(MODELS, len(targets), auc)
