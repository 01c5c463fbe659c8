"""Bringing the results that earlier releases wrote up to date, as they are opened.

Version 0.1 stored sentences with no codes, so this is the only code that reads English.
"""

from tfp_cpe.aliases import Json

_STATUSES = {
    "Training diverged": "diverged",
    "The chain diverged": "chain-diverged",
    "It ran out of memory": "out-of-memory",
    "Its worker was killed": "killed",
    "Its predictions are not finite": "not-finite",
    "F had not settled": "unsettled",
    "A fit made for another": "beaten",
    "The loss was still falling": "still-falling",
    "The weights are not at a mode": "not-a-mode",
    "Many of HMC's": "divergent-trajectories",
    "The chain runs too hot": "too-hot",
    "The weights have not yet spread": "not-spread",
    "The weights are still drifting": "drifting",
    "Some weights barely move": "slow-weights",
    "The weights are still shrinking": "still-shrinking",
    "The chain has not mixed": "not-mixed",
    "Note: the two slopes": "slopes-disagree",
    "Note: the fits": "different-lengths",
    "Note: the best": "best-at-edge",
}


def migrate_summary(summary: Json) -> None:
    """Add to the content of a `summary.json` what an earlier release didn't write."""
    panels = summary.get("panels", [])
    for panel in panels:
        panel.setdefault("method", summary["settings"].get("method"))
    for entry in [summary, *panels]:
        if "warnings" in entry:
            entry.setdefault("warning_codes", [{"code": code_of(text)} for text in entry.get("warnings", [])])
    summary.setdefault("notice_codes", [{"code": "other"} for _ in summary.get("notices", [])])
    for variant in filter(None, [summary.get("chosen"), *summary.get("candidates", [])]):
        variant.setdefault("title", "model {model}, likelihood {likelihood}, prior {prior}".format_map(variant))


def code_of(sentence: object) -> str:
    """The code of a fit's `trouble` or of a note. A fit with no trouble has `converged`, and all else is `other`."""
    if not isinstance(sentence, str):
        return "converged"
    return next((code for start, code in _STATUSES.items() if sentence.startswith(start)), "other")
