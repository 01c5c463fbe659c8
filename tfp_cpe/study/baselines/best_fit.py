"""The best fit of a sweep, a search for λ or a comparison, scored beside the baselines."""

from collections.abc import Sequence
from dataclasses import replace

from tfp_cpe.aliases import Json
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import is_converged
from tfp_cpe.study.baselines.fits import fit_baselines
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.settings import Setting
from tfp_cpe.study.summaries.scores import score_entries


def beside_baselines(plan: Plan, panels: Sequence[Panel], dispatcher: Dispatcher) -> list[Json]:
    """The scores of the fit with the lowest validation loss, and those of the baselines. Empty if every fit failed."""
    best_lams = {index: panel.best_lam() for index, panel in enumerate(panels)}
    bests = [(index, lam) for index, lam in best_lams.items() if lam is not None]
    if not bests:
        return []
    converged = [(index, lam) for index, lam in bests if is_converged(panels[index], lam)]
    index, lam = min(converged or bests, key=lambda best: panels[best[0]].mean("bayes_validation", best[1]).value)
    # The best panel may change when a folder resumes with other values of λ.
    rivals = fit_baselines(narrowed(plan, plan.settings[index]), dispatcher, f"panel{index}")
    return score_entries({"chosen": panels[index].fits[lam], **rivals})


def narrowed(plan: Plan, setting: Setting) -> Plan:
    """The plan with only the model, the likelihood and the augmentation of one of its settings."""

    def place(name: str) -> int:
        """Settings first mention the user's models and augmentations in the order in which those were given."""
        return list(dict.fromkeys(getattr(other, name) for other in plan.settings)).index(getattr(setting, name))

    request = plan.request
    model = request.models[place("model")]
    width = setting.template.specimen().output_shape[-1]
    request = replace(request, models=[model], likelihoods=[setting.likelihood])
    request = replace(request, augments=[request.augments[place("augment")]])
    return replace(plan, request=request, data=replace(plan.data, task=replace(plan.data.task, num_outputs=width)))
