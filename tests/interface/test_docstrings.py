"""`help()` must stand alone, since pip installs no `docs/`."""

import inspect
import re

import pytest

from tests.interface.public import is_ours, public_objects

# Keras documents these, and calls them itself.
OF_KERAS = re.compile(r"on_\w+|set_\w+|(get|from)_(build_)?config|build\w*|call|compute_\w+|update_step")


def documented():
    found = {}
    for name, item in public_objects().items():
        found[name] = item
        for base in filter(is_ours, item.__mro__ if inspect.isclass(item) else ()):
            members = (key for key in vars(base) if not key.startswith("_") and not OF_KERAS.fullmatch(key))
            found |= {
                f"{base.__name__}.{key}": member
                for key in members
                if inspect.isroutine(member := getattr(base, key)) or isinstance(member, property)
            }
    return found


def missing_arguments(item):
    text = inspect.getdoc(item) or ""
    if not callable(item) or (inspect.isclass(item) and issubclass(item, Exception)):
        return []
    listed = " ".join(re.findall(r"(?m)^ {4}([*\w, ]+):", text) + re.findall(r"`([^`]+)`", text))
    names = inspect.signature(item.__init__ if inspect.isclass(item) and not issubclass(item, tuple) else item)
    takes_none = inspect.isclass(item) and item.__init__ is object.__init__ and not issubclass(item, tuple)
    return [] if takes_none else sorted(names.parameters.keys() - {"self", *re.findall(r"\w+", listed)})


@pytest.mark.parametrize(("name", "item"), documented().items(), ids=lambda own: own if isinstance(own, str) else "")
def test_a_public_docstring_names_every_argument_and_stands_alone(name, item):
    assert inspect.getdoc(item)
    assert missing_arguments(item) == []
    assert not re.search(r"docs/|\w\.md", inspect.getdoc(item))


def test_an_argument_that_is_left_out_is_found():
    def fit(model, lam, seed, prior):
        """Fit a `model` at some lam.

        Args:
            seed: Fixes the noise, and not the prior.
        """

    assert missing_arguments(fit) == ["lam", "prior"]
