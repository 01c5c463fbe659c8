"""What a paper's author takes from a study: its pooled curves, and a figure of their own choosing."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

import tfp_cpe as cpe
from tests.problems import LINEAR_REFERENCE, sweep_reference


@pytest.fixture(scope="module")
def study():
    name, problem = next(iter(LINEAR_REFERENCE.items()))
    validation = (np.add(problem["x_test"], 0.1), np.array(problem["y_test"]))
    priors = [cpe.priors.Normal(0.1), cpe.priors.Normal(1)]
    yield sweep_reference(name, "exact", prior=priors, validation=validation, seeds=2, verbose=False)
    plt.close("all")


@pytest.mark.slow
def test_the_curves_are_the_means_over_seeds_with_errors_that_seeds_do_not_shrink(study):
    by_seed = study.table.groupby(["panel", "lam"])[["bayes_test", "bayes_test_se", "d_bayes_test"]].mean()
    curves = study.curves.set_index(["panel", "lam"])
    assert len(curves) == len(study.table) / 2
    np.testing.assert_allclose(curves[by_seed.columns], by_seed, rtol=1e-5)
    assert curves["prior_scale"].tolist() == [0.1] * 4 + [1] * 4


def test_a_figure_for_a_column_shows_the_chosen_curves_and_explains_its_marks(study):
    figure = study.plot(overlay=True, curves="bayes_test", labels=["narrow", r"$\sigma = 1$"], width=3.3)
    figure.draw_without_rendering()
    (legend,) = figure.legends
    entries = [text.get_text() for text in legend.get_texts()]
    assert entries == ["narrow", r"$\sigma = 1$", r"best $\lambda$ (validation)", "95% interval"]
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), study.curves["bayes_test"][:4])
    assert figure.get_figwidth() == 3.3
    assert legend.get_window_extent().width < figure.bbox.width
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 8


@pytest.mark.parametrize(
    ("options", "message"), [({"curves": ["bayes"]}, "bayes_test"), ({"labels": "one"}, "each of the 2 panels")]
)
def test_a_wrong_choice_is_refused(study, options, message):
    with pytest.raises(cpe.InputError, match=message):
        study.plot(**options)
