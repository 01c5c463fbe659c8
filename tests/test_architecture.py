"""Each idea has one owner, and docs/extending.md has every folder."""

import ast
import functools
import re
from pathlib import Path

import tfp_cpe as cpe
from tfp_cpe.methods.catalog import METHODS

PACKAGE = Path(cpe.__file__).parent


@functools.cache
def nodes_in(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def nodes(kind, outside=(), inside=""):
    for path in sorted((PACKAGE / inside).rglob("*.py")):
        name = path.relative_to(PACKAGE).as_posix()
        if not name.startswith(outside):
            yield from ((name, node) for node in nodes_in(path) if isinstance(node, kind))


def test_only_the_likelihoods_and_exact_ask_which_likelihood_they_have():
    asking = re.compile(r"is(instance|subclass)\(.*\b(Gaussian|Categorical|Bernoulli|Classification)\b")
    found = {name for name, call in nodes(ast.Call, ("likelihoods",)) if asking.match(ast.unparse(call))}
    assert found == {"methods/exact/method.py"}


def test_nothing_outside_a_method_asks_for_it_by_name():
    found = [
        f"{name}: {ast.unparse(test)}"
        for name, test in nodes(ast.Compare, ("methods",))
        if any(isinstance(part, ast.Constant) and part.value in METHODS for part in ast.walk(test))
    ]
    assert found == []


def test_a_study_uses_no_private_member_of_a_posterior():
    used = {node.attr for _, node in nodes(ast.Attribute, inside="study") if ast.unparse(node.value) != "self"}
    members = {*dir(cpe.Posterior), "_model", "_variables"}
    assert {name for name in used & members if re.match("_[a-z]", name)} == set()


def test_the_source_assigns_in_statements_and_names_things_for_what_they_are():
    assert [name for name, _ in nodes(ast.NamedExpr)] == []
    vague = {"own", "item", "each", "obj", "locals"}
    assert [(name, node.id) for name, node in nodes(ast.Name) if node.id in vague] == []


def test_the_page_has_every_folder():
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    section = page[page.index("### The folders") : page.index("### Where new things go")]
    folders = {path.parent.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*/__init__.py")}
    assert {name for name in folders if not name.startswith("methods/")} == set(
        re.findall(r"(?m)^\| `([\w/]+)` \|", section)
    )
