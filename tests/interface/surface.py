"""The public surface as data. `python -m tests.interface.surface` adds what is new to `released.json`."""

import argparse
import inspect
import json
import re
from pathlib import Path
from types import ModuleType

import tfp_cpe as cpe
from tfp_cpe.cli.arguments import build_parser
from tfp_cpe.methods.catalog import METHODS
from tfp_cpe.recipes.catalog import RECIPES

RELEASED = Path(__file__).with_name("released.json")
# Users receive, catch or subclass these, so only their members are promised.
_NOT_CALLED = {"InputError", "LaplaceGaussian", "LinearGaussian", "LowRankGaussian", "Mixing", "Prediction", "Run"}
_NOT_CALLED |= {"Samples", "Target", "Training", "priors.Prior", "priors.WeightInfo"}
# How a sampler reaches its target may improve. Its momentum is tuned with its rate, and is 0.9 at a given rate.
_RELEASED_AS = {"momentum=None": "momentum=0.9"}
# The page has these words for other things.
_HOOKS = re.compile(r"likelihoods\.\w+\.(aleatoric|epistemic|num_outputs)")
_API = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
_DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", _API))))


def parameters(function):
    """Those that can be given by position come first, and a `*` follows them."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    written = [str(p.replace(annotation=p.empty)) for p in found]
    positional = sum(p.kind < p.KEYWORD_ONLY for p in found)
    return [*written[:positional], "*", *written[positional:]]


def public_objects():
    public = {name: getattr(cpe, name) for name in cpe.__all__}
    for name, module in list(public.items()):
        if isinstance(module, ModuleType):
            del public[name]
            public |= {f"{name}.{inner}": getattr(module, inner) for inner in module.__all__}
    return public


def python_surface():
    public = public_objects()
    surface = {
        name: parameters(item.__init__ if inspect.isclass(item) and not issubclass(item, tuple) else item)
        for name, item in public.items()
        if not inspect.isabstract(item) and name not in _NOT_CALLED
    }
    for name, kind in public.items():
        if inspect.isclass(kind):
            own = {key: item for base in kind.__mro__[::-1] if is_ours(base) for key, item in vars(base).items()}
            for key in (own.keys() | getattr(kind, "__dataclass_fields__", {}).keys()) & _DOCUMENTED:
                surface[f"{name}.{key}"] = parameters(own[key]) if inspect.isfunction(own.get(key)) else ["*"]
    return {name: own for name, own in surface.items() if not _HOOKS.fullmatch(name)}


def command_surface():
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {
        f"tfp-cpe {name}": ["*", *(f"{flag}={own.default!r}" for own in parser._actions for flag in own.option_strings)]
        for name, parser in commands.choices.items()
    }


def whole_surface():
    methods = {f"method {name}": ["*", *(f"{o}={getattr(m, o)!r}" for o in m.options)] for name, m in METHODS.items()}
    methods = {name: [_RELEASED_AS.get(option, option) for option in own] for name, own in methods.items()}
    recipes = {f"recipe {name}": ["*", *(f"{key}=" for key in r.stated | r.ours)] for name, r in RECIPES.items()}
    return python_surface() | command_surface() | methods | recipes


def without_new_defaults(released, current):
    """A default for what was required changes no call."""
    return [bare if (bare := name.partition("=")[0]) in released else name for name in current]


def breaks(released, current):
    """What would stop a call of the `released` parameters from meaning the same with the `current` ones."""
    count, current = released.index("*"), without_new_defaults(released, current)
    moved = [name for name, now in zip(released[:count], current, strict=False) if name != now]
    gone = [name for name in released if name not in current]
    required = [name for name in current if name not in released and "=" not in name and not name.startswith("*")]
    return sorted({*moved, *gone, *required})


def is_ours(kind):
    return kind.__module__.startswith("tfp_cpe")


if __name__ == "__main__":
    before, now = json.loads(RELEASED.read_text()) if RELEASED.exists() else {}, whole_surface()
    now = {name: without_new_defaults(before.get(name, []), own) for name, own in now.items()}
    kept = {name: old for name, old in before.items() if name not in now or breaks(old, now[name])}
    lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in sorted((now | kept).items()))
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
