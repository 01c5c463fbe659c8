import re
from pathlib import Path
from types import ModuleType

import pytest

import tfp_cpe as cpe

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.usefixtures("rough_noise_scale")
def test_its_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, namespace)
    assert namespace["study"].verdict == "cold"


def test_the_generated_reference_asks_for_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(cpe.__all__) - set(re.findall(r"\w+", page)) == set()


def test_it_has_every_public_name():
    modules = [module for name in cpe.__all__ if isinstance(module := getattr(cpe, name), ModuleType)]
    names = {name for module in (cpe, *modules) for name in module.__all__}
    assert names - set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE)))) == set()
