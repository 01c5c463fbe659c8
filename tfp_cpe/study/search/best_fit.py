"""The best fit of a sweep or of a search for λ, scored beside the baselines."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tfp_cpe.aliases import Json
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.planning.model_template import Start
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.settings import Setting
from tfp_cpe.study.search.baselines import fit_baselines
from tfp_cpe.study.search.networks import Network
from tfp_cpe.study.search.trials import Clock, Trials
from tfp_cpe.study.search.variant import Variant
from tfp_cpe.study.summaries.scores import score_entries


def beside_baselines(plan: Plan, panels: Sequence[Panel], dispatcher: Dispatcher) -> list[Json]:
    """The scores of the fit with the lowest validation loss, and those of the baselines. Empty if every fit failed."""
    bests = [(index, lam) for index, panel in enumerate(panels) if (lam := panel.best_lam()) is not None]
    if not bests:
        return []
    index, lam = min(bests, key=lambda best: panels[best[0]].mean("bayes_validation", best[1]).value)
    untempered = replace(plan.request, start=Start(False, False, False), temperatures=(), callbacks=())
    # The best panel may change when a folder resumes with other values of λ.
    trials = Trials(replace(plan, request=untempered, name=f"panel{index}"), Clock(dispatcher, math.inf))
    rivals = fit_baselines(_as_variant(plan, plan.settings[index]), trials)
    return score_entries({"chosen": panels[index].fits[lam], **rivals})


def _as_variant(plan: Plan, setting: Setting) -> Variant:
    def place(name: str) -> int:
        """Settings first mention the user's models and augmentations in the order in which those were given."""
        return list(dict.fromkeys(getattr(own, name) for own in plan.settings)).index(getattr(setting, name))

    request = plan.request
    network = Network(setting.model, request.models[place("model")], is_users=True)
    return Variant(network, setting.prior, setting.likelihood, request.methods[0], request.augments[place("augment")])
