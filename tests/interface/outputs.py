"""The files, columns, keys and attributes that the released docs say a run has, and the check for them."""

from dataclasses import dataclass

import pandas as pd

from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.results import OPENERS


@dataclass(frozen=True)
class Contents:
    """What one kind of run folder has. Each field lists names, with spaces between them."""

    files: str = ""
    columns: str = ""
    keys: str = ""
    panel_keys: str = ""
    attributes: str = ""


_SETTING = "method model prior prior_scale likelihood gamma noise_scale augment num_weights"
_FIT = "seed converged status trouble steps seconds version revision posterior"
_LOSSES = "panel lam num_draws gibbs_train gibbs_train_se bayes_validation kl free_energy collapsed"
_SLOPES = (
    "gibbs_test bayes_test bayes_test_se loss_covariance d_gibbs_train d_gibbs_test d_bayes_test d_bayes_test_se "
    "cov_d_gibbs_train cov_d_gibbs_test cov_d_bayes_test"
)
_SEARCH = "warnings chosen scores scored_on calibration predictions"

EVERY_RUN = Contents(
    files="results.csv summary.json report.html posteriors state/run.json",
    keys="format_version kind settings versions notices notice_codes command",
    attributes="path table summary warnings plot posterior",
)
BY_KIND = {
    "sweep": Contents(
        files="curves.png",
        columns=f"{_SETTING} {_FIT} {_LOSSES} {_SLOPES}",
        keys="devices classes contrasts next panels",
        panel_keys="model prior swept verdict reason explanation slope_at_one effect is_negligible outliers diagnosis "
        "gap point_loss by_class is_bayesian best_lam test_gain predictions warnings warning_codes is_finite_run "
        "slopes_by_chain slopes_disagree stationarity chains curves",
        attributes="verdict diagnosis best_lam best_temperature",
    ),
    "tuning": Contents(
        columns=f"{_SETTING} {_FIT} {_LOSSES}",
        panel_keys="optimum interval gain best_lam warnings",
        attributes="best_lam interval optimum",
    ),
    "comparison": Contents(
        files="scores.png curves.png uncertainty.png",
        columns=f"{_SETTING} {_FIT} seconds_scoring nll nll_se",
        keys="setting warnings methods",
    ),
    "selection": Contents(files="candidates.png", columns="role posterior", keys=f"{_SEARCH} candidates"),
    "explanation": Contents(
        files="causes.png",
        columns=f"{_SETTING} {_FIT} {_LOSSES} {_SLOPES}",
        keys=f"{_SEARCH} verdict cause reason explanation share panels changes tempering",
        attributes="verdict cause",
    ),
}
SCORES_OF_CLASSES = "accuracy ece brier"
SCORES_OF_REGRESSION = "rmse coverage"
COLUMNS_OF_A_CHAIN = "chains ess rhat"
PREDICTED_CLASSES = "example prediction total aleatoric epistemic"
PREDICTED_NUMBERS = "example prediction low high total_sd aleatoric_sd epistemic_sd"


def missing_from_run(folder):
    """What the docs promise of a finished run, and it lacks."""
    kind = RunFolder(folder).read_summary().kind
    result = OPENERS[kind](folder)
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    missing = []
    for contents in (EVERY_RUN, BY_KIND[kind]):
        missing += _missing("file", contents.files, files)
        missing += _missing("column", contents.columns, result.table.columns)
        missing += _missing("key", contents.keys, result.summary)
        missing += _missing("attribute", contents.attributes, dir(result))
        for panel in result.summary.get("panels", ()):
            missing += _missing("panel's key", contents.panel_keys, panel)
    if kind in ("sweep", "comparison"):
        has_classes = result.table["likelihood"].str.startswith("Categorical").all()
        scores = SCORES_OF_CLASSES if has_classes else SCORES_OF_REGRESSION
        missing += _missing("column", scores, result.table.columns)
        if result.table["method"].isin(["sgld", "mclmc"]).any():
            missing += _missing("column", COLUMNS_OF_A_CHAIN, result.table.columns)
    return missing


def missing_from_predictions(path):
    columns = pd.read_csv(path).columns
    has_classes = columns.str.startswith("p(").any()
    return _missing("column", PREDICTED_CLASSES if has_classes else PREDICTED_NUMBERS, columns)


def _missing(what, promised, present):
    return [f"the {what} {name}" for name in promised.split() if name not in present]
