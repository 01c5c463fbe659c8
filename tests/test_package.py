import importlib

import keras
import pytest

import tfp_cpe as cpe
from tests.problems import run_python
from tfp_cpe import _lazy


def test_metrics_studies_and_help_need_no_tensorflow():
    code = """
        import contextlib, io, sys
        import tfp_cpe, tfp_cpe.metrics
        from tfp_cpe.cli.main import main
        tfp_cpe.metrics.bayes_loss([[-1.0]]), tfp_cpe.Study, tfp_cpe.data.demo()
        for arguments in (["--help"], ["sweep", "--help"]):
            with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
                main(arguments)
        print(sorted({"tensorflow", "keras"} & set(sys.modules)))
    """
    assert run_python(code) == "[]"


@pytest.mark.slow
def test_importing_leaves_logging_warnings_and_random_state_alone():
    code = """
        import logging, random, warnings
        import numpy as np
        def state():
            root = logging.getLogger()
            randomness = random.getstate(), str(np.random.get_state())
            return root.level, list(root.handlers), list(warnings.filters), *randomness
        before = state()
        import tfp_cpe
        for name in tfp_cpe.__all__:
            getattr(tfp_cpe, name)
        tfp_cpe.priors.Normal().distribution()
        print([a == b for a, b in zip(before, state())])
    """
    assert run_python(code) == str([True] * 5)


@pytest.mark.parametrize(("chosen", "expected"), [(None, "1"), ("0", "0")])
def test_onednn_is_on_unless_the_user_chose(monkeypatch, chosen, expected):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    if chosen:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", chosen)
    assert run_python("import os, tfp_cpe; print(os.environ['TF_ENABLE_ONEDNN_OPTS'])") == expected


def test_every_registered_class_has_a_stand_in():
    classes = {
        f"tfp_cpe>{name}": getattr(importlib.import_module(module), name)
        for module, names in _lazy.SERIALIZABLE.items()
        for name in names
    }
    classes |= {f"tfp_cpe>{name}Likelihood": getattr(cpe.likelihoods, name) for name in _lazy._NAMESAKES}
    registered = {k: v for k, v in keras.saving.get_custom_objects().items() if k.startswith("tfp_cpe>")}
    assert registered == classes


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="swep"):
        _ = cpe.swep
