import pytest

import tfp_cpe as cpe
from tfp_cpe.cli.main import main
from tfp_cpe.methods.catalog import METHODS
from tfp_cpe.recipes import self_check


@pytest.mark.slow
def test_a_posterior_of_the_wrong_width_fails():
    assert self_check.against_closed_form("laplace").is_sound
    assert not self_check.against_closed_form(("laplace", {"curvature_scale": 2})).is_sound


def test_a_posterior_that_ignores_its_prior_fails(monkeypatch):
    compare = cpe.compare

    def under_a_wide_prior(*arguments, **options):
        return compare(*arguments, **options | {"prior": cpe.priors.Normal(100)})

    monkeypatch.setattr(cpe, "compare", under_a_wide_prior)
    assert not self_check.against_closed_form("exact").is_sound


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gradient", "tangent"])
def test_a_cnn_with_one_wrong_tensor_fails(name, monkeypatch):
    probes = self_check._probes
    factors = iter([1.01, 1])

    def spoiled(*arguments):
        found = probes(*arguments)
        first, *others = getattr(found, name)
        return found._replace(**{name: [first * next(factors), *others]})

    monkeypatch.setattr(self_check, "_probes", spoiled)
    finding = self_check.cnn_in("float32")
    assert not finding.is_sound
    assert f"{name} 1e-02" in finding.words


def test_a_crash_is_reported_and_the_other_checks_still_run(monkeypatch, capsys):
    monkeypatch.setattr(self_check, "against_closed_form", lambda *_, **__: self_check.Finding(True, "fine"))
    monkeypatch.setattr(self_check, "cnn_in", lambda name: self_check.Finding(1 / (name == "float32") > 0, "fine"))
    assert main(["check"]) == 3
    out = capsys.readouterr().out
    assert out.count("FAILED") == out.count("ZeroDivisionError") == 2
    assert "Device: CPU" in out


def test_it_has_every_bayesian_method():
    assert {name for name, method in METHODS.items() if method.is_bayesian} <= set(self_check._BAYESIAN)


@pytest.mark.long
def test_every_check_passes_here():
    assert main(["check"]) == 0
