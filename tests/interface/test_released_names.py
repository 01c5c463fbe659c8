"""Every name and flag that a release's docs show is still there, also if only their prose or a table shows it."""

import pytest

import tfp_cpe as cpe
from tests.interface.promises import Promise, broken_promises, released_promises
from tfp_cpe.cli import arguments, shared_flags
from tfp_cpe.methods.catalog import METHODS


def test_every_released_name_is_still_there():
    assert broken_promises(released_promises()) == []


def remove_a_member(monkeypatch):
    monkeypatch.delattr(cpe.MeanField, "outputs_at_means")


def rename_an_argument(monkeypatch):
    monkeypatch.setattr(cpe, "load_posterior", lambda path, *, objects=None: None)


def swap_two_arguments(monkeypatch):
    monkeypatch.setattr(cpe, "load_posterior", lambda custom_objects=None, path=None: None)


def remove_a_method(monkeypatch):
    monkeypatch.delitem(METHODS, "swag-hessian")


def remove_flags(monkeypatch):
    monkeypatch.setattr(arguments, "add_layout", lambda add: None)


def remove_a_flags_value(monkeypatch):
    monkeypatch.setattr(shared_flags, "AUGMENTATIONS", ("none", "standard", "shuffle"))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (remove_a_member, Promise("member", "MeanField", "outputs_at_means")),
        (rename_an_argument, Promise("argument", "load_posterior", "custom_objects")),
        (swap_two_arguments, Promise("position", "load_posterior", "0=path")),
        (remove_a_method, Promise("method", "tfp_cpe", "swag-hessian")),
        (remove_flags, Promise("flag", "predict", "--sheet")),
        (remove_a_flags_value, Promise("value", "sweep --augment", "crop")),
    ],
)
def test_a_change_that_would_break_a_user_is_found(change, expected, monkeypatch):
    change(monkeypatch)
    assert expected in broken_promises(released_promises())
