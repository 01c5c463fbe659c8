"""`compare`: several methods on one task, scored on accuracy, calibration and out-of-distribution data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfp_cpe.checks import InputError, boolean, positive_number
from tfp_cpe.study.baselines import fit_baselines
from tfp_cpe.study.command import command
from tfp_cpe.study.experiment import open_runner, publish, with_learned_parameters
from tfp_cpe.study.fitting.grid import fit_grids, grids_of
from tfp_cpe.study.options import CompareOptions
from tfp_cpe.study.planning.choices import Choices, refuse_lists
from tfp_cpe.study.planning.plan import plan_settings
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.raw_data import RawData
from tfp_cpe.study.planning.setting import Setting, custom_objects_of, draws_asked_for, notices_of
from tfp_cpe.study.results import Comparison
from tfp_cpe.study.summarising.comparison import comparison_warnings, method_scores, table_rows, winner_among
from tfp_cpe.study.summarising.scores import scores_beside
from tfp_cpe.summaries.runs import ComparisonSummary, RunSettings


@command(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Find out which method predicts best, and best knows what it doesn't know, at one λ and prior.

    Each method's model average is scored by its negative log-likelihood, its accuracy or error, and its calibration.
    SWA and the SWAG variants share one training run for each seed, and so do the Laplace variants. A missing noise
    scale is estimated with the first method, and shared.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(240, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=240)
    >>> data = (x[:40], y[:40]), (x[40:], y[40:])
    >>> options = dict(prior=cpe.priors.Normal(0.2), likelihood=cpe.likelihoods.Gaussian(1.0), verbose=False)
    >>> cpe.compare(cpe.models.linear, *data, methods=["exact"], baselines=False, **options).table["method"].tolist()
    ['exact']

    Returns:
        The table of scores, the figures and the posteriors.
    """
    lam = positive_number("lam", options.lam)
    has_baselines = boolean("baselines", options.baselines)
    settings = _settings(options)

    with open_runner("comparison", options, settings, num_lams=1, lam=lam) as runner:
        settings = with_learned_parameters(settings, runner)
        panels = fit_grids(grids_of(settings, [lam]), runner, "Training runs")
        labels = [setting.variant.method.label for setting in settings]
        by_method = {label: panel.results for label, panel in zip(labels, panels, strict=True)}
        winner = winner_among(by_method)
        scores = []
        if has_baselines and winner is not None:
            scores = scores_beside(by_method[winner.method], fit_baselines(settings[0], runner, "baseline"))
        summary = ComparisonSummary(
            settings=RunSettings(methods=labels, lam=lam, num_draws=draws_asked_for(settings)),
            notices=notices_of(settings),
            setting=settings[0].describe().replace(method=""),
            warnings=comparison_warnings(settings, by_method),
            methods=[method_scores(label, fits) for label, fits in by_method.items()],
            winner=winner,
            baselines=scores,
        )
        folder = publish(summary, table_rows(settings, by_method), settings[0], options, runner)
    return Comparison(folder, custom_objects=custom_objects_of(settings))


def _settings(options: CompareOptions) -> list[Setting]:
    refuse_lists("compare", options)
    methods = options.methods
    if isinstance(methods, str) or not isinstance(methods, Sequence | Mapping) or not methods:
        raise InputError(f"`methods` must list at least one method, such as ['sgd', 'swag']. Received: {methods!r}.")
    choices = Choices.of(options, methods)
    raw = RawData.of(options, options.ood)
    procedure = replace(Procedure.of(options, choices.methods), is_comparison=True)
    settings = plan_settings(choices, raw, procedure, chooses_lam=False)
    test = settings[0].dataset.splits[-1].parts.test
    if test is None or len(test) < 2:
        raise InputError("`test` must hold at least 2 examples, for the standard errors. Add more, or pass `folds`.")
    return settings
