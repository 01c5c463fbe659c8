"""`python -m tests.interface.add_release VERSION [ROOT]` keeps what the docs under ROOT show, as that release's.

It leaves out the examples and the names that another release has already.
"""

import inspect
import itertools
import re
import sys
from pathlib import Path

from tests.interface import public
from tests.interface.examples import FENCED_BLOCK, RELEASED, examples_in, released_examples
from tests.interface.promises import Promise, offered_names, released_promises

# Users receive, catch or subclass these, so their constructors may change.
RECEIVED = {
    "InputError",
    "LaplaceGaussian",
    "LinearGaussian",
    "LowRankGaussian",
    "Mixing",
    "Posterior",
    "Prediction",
    "Run",
    "Samples",
    "Target",
    "Training",
    "priors.WeightInfo",
}
# The docs use these for arguments and for keys of files, and not for the members that have the same names.
NO_MEMBERS = {"by_class", "get_config", "num_outputs", "num_weights", "prior_scales"}


def add_release(version, root):
    paths = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    pages = {path.stem: path.read_text(encoding="utf-8") for path in paths}
    del pages["architecture"]  # It is about the inside.
    folder = RELEASED / version
    folder.mkdir(parents=True)
    for page, markdown in pages.items():
        examples = new_examples(markdown)
        if examples:
            text = "\n".join(example.as_markdown() for example in examples)
            (folder / f"{page}.md").write_text(text, encoding="utf-8")
    promises = shown_names(pages) - released_promises()
    lines = []
    for (kind, owner), group in itertools.groupby(sorted(promises), lambda promise: (promise.kind, promise.owner)):
        lines.append(f"{kind} {owner}: {' '.join(promise.name for promise in group)}\n")
    if lines:
        (folder / "names.txt").write_text("".join(lines), encoding="utf-8")


def new_examples(markdown):
    known = [step for example in released_examples() for step in steps_of(example)]
    return [example for example in examples_in(markdown, "") if any(step not in known for step in steps_of(example))]


def steps_of(example):
    return example.blocks if example.language == "python" else example.commands


def shown_names(pages):
    """What this code offers, as far as the docs write it as code."""
    code = [piece for markdown in pages.values() for piece in code_in(markdown)]
    words = words_in(code)
    promises = set()
    for promise in offered_names():
        if is_shown(promise, pages, code, words):
            promises.add(promise)
    for command, flags in public.flags_by_command().items():
        for flag in flags.keys() & words:
            if not public.takes_value(flags[flag], "any word"):
                values = [word for word in words if word[0].islower() and public.takes_value(flags[flag], word)]
                promises.update(Promise("value", f"{command} {flag}", value) for value in values)
    return promises


def is_shown(promise, pages, code, words):
    if promise.kind == "member":
        return is_member_shown(promise.owner, promise.name, pages, words)
    if promise.kind == "setting":
        return any(f"{promise.name}=" in piece for piece in code if "reproduce" in piece or "--set" in piece)
    if promise.kind not in ("argument", "position"):
        return promise.name in words

    parent, _, function = promise.owner.rpartition(".")
    is_method = parent in public.public_objects()
    if promise.owner in RECEIVED or function not in words:
        return False
    if is_method and not is_member_shown(parent, function, pages, words):
        return False
    name = promise.name.rpartition("=")[2]
    if promise.kind == "argument":
        return name in words
    by_position = re.compile(rf"\b{function}\((\w+, )*{name}[,)]")
    return any(by_position.search(piece) for piece in code)


def is_member_shown(path, member, pages, words):
    """A word such as `mean` fits many classes. So it counts only in a paragraph or a table's row with its class."""
    if member in NO_MEMBERS:
        return False
    kind = public.public_objects()[path]
    is_defined_here = member in vars(kind) or member in inspect.get_annotations(kind)
    if "_" in member and is_defined_here and member in words:  # Such a name is no accident.
        return True
    name = path.rpartition(".")[2]
    for markdown in pages.values():
        for passage in re.split(r"\n\n|\n(?=[|-] )", markdown):
            if name in passage and {name, member} <= words_in(code_in(passage)):
                return True
    return False


def code_in(markdown):
    blocks = [block for _, block in FENCED_BLOCK.findall(markdown)]
    return blocks + re.findall(r"`([^`]+)`", FENCED_BLOCK.sub("", markdown))


def words_in(code):
    return {word for piece in code for word in re.findall(r"[\w-]+", piece)}


if __name__ == "__main__":
    add_release(sys.argv[1], Path(sys.argv[2] if len(sys.argv) > 2 else "."))
