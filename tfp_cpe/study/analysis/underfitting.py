"""How far a posterior underfits. By the CPE paper's Proposition 3, that is necessary for the effect, not sufficient."""

import math

from tfp_cpe.metrics.decision import FLAT_MARGIN, find_one
from tfp_cpe.metrics.estimate import pool
from tfp_cpe.notices import notice, sentences
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import JudgedCurves


def with_diagnosis(judged: JudgedCurves, panel: Panel) -> JudgedCurves:
    """Add the gap between Ĝ at λ = 1 and a point fit's training loss, and what that means beside the verdict."""
    point_loss = panel.point_loss
    judged = judged.replace(point_loss=point_loss)
    lam = find_one(panel.lams)
    if lam is None or not math.isfinite(point_loss + panel.mean("gibbs_train", lam).value):
        return judged
    # Both are of one training set, so the sampling of examples is no part of the error.
    gap = pool([seed.on_fixed_data(-point_loss) for seed in panel.statistics("gibbs_train", lam)])
    if gap.value <= 0:
        return judged.replace(diagnosis=str(notice("gap-unknown").along(panel.axis)))
    size = notice("gap", gap=gap, point_loss=point_loss).along(panel.axis)
    return judged.replace(gap=Measured.of(gap), diagnosis=sentences(size, notice(_meaning(judged))))


def _meaning(judged: JudgedCurves) -> str:
    """The code of the sentence that says what a gap means."""
    if judged.verdict != "cold" or judged.slope_at_one is None:
        return "gap-inconclusive" if judged.verdict == "inconclusive" else "gap-harmless"
    if abs(judged.slope_at_one.value) <= FLAT_MARGIN:
        return "gap-negligible" if judged.has_negligible_sign else "gap-perhaps-negligible"
    if judged.outliers:
        return "gap-of-outliers"
    return "gap-of-the-approximation" if judged.is_approximation else "gap-underfits"
