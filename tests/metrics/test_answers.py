"""Answers that are pooled over folds."""

import dataclasses

import numpy as np
import pytest

from tfp_cpe.metrics.scoring.answers import Answers, ClassAnswers


@pytest.mark.parametrize("kind", [Answers, ClassAnswers])
def test_every_array_of_the_folds_is_joined_in_order(kind):
    names = [field.name for field in dataclasses.fields(kind) if field.name != "num_classes"]
    folds = [kind(**dict.fromkeys(names, np.array(rows))) for rows in ([10, 30], [20])]
    whole = Answers.joined(folds, np.array([0, 2, 1]))
    assert type(whole) is kind
    for name in names:
        assert getattr(whole, name).tolist() == [10, 20, 30], name


def test_an_array_that_one_fold_lacks_is_dropped():
    rows = np.ones((1, 1))
    assert Answers.joined([Answers(rows, squares=rows), Answers(rows)], np.arange(2)).squares is None
