"""The advice at the top of a report claims a win only where there was something to beat."""

import pytest

from tfp_cpe.report.answers import answer_of
from tfp_cpe.summaries.runs import summary_from_json


def measured(loss):
    return None if loss is None else {"value": loss}


def sweep_with(losses):
    curves = [{"lam": lam, "converged": True, "bayes_validation": measured(loss)} for lam, loss in losses.items()]
    return summary_from_json({"kind": "sweep", "panels": [{"model": "mlp", "verdict": "cold", "curves": curves}]})


def comparison_with(losses):
    methods = [{"method": name, "scores": {"nll": {"mean": loss}}} for name, loss in losses.items()]
    return summary_from_json({"kind": "comparison", "methods": methods})


@pytest.mark.parametrize(
    ("losses", "has_rival"), [({1: 0.5, 2: 0.4}, True), ({2: 0.4}, False), ({1: None, 2: 0.4}, False)]
)
def test_a_lambda_is_called_best_only_if_another_was_scored(losses, has_rival):
    answer = answer_of(sweep_with(losses))
    text = " ".join(answer.paragraphs)
    assert answer.heading == "Use λ = 2"
    assert ("predicted the validation data best" in text) == has_rival
    assert ("No other value was scored" in text) != has_rival


@pytest.mark.parametrize(
    ("losses", "has_rival"),
    [({"mfvi": 0.5, "swag": 0.4}, True), ({"swag": 0.4}, False), ({"mfvi": None, "swag": 0.4}, False)],
)
def test_a_method_is_said_to_lead_only_if_another_was_scored(losses, has_rival):
    answer = answer_of(comparison_with(losses))
    text = " ".join(answer.paragraphs)
    assert answer.heading == "Use swag"
    assert ("a small lead" in text) == has_rival
    assert ("No other method was scored" in text) != has_rival
