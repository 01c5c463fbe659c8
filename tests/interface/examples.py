"""Reading the examples out of a page of Markdown."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

RELEASED = Path(__file__).with_name("released")
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Example:
    """A block of shell commands, or Python blocks that run one after the other.

    Attributes:
        name: Its release, its page, its language and its number among those, as in `0.2.0/guide-python-1`.
        language: `python` or `sh`.
    """

    name: str
    language: str
    blocks: list[str]

    @property
    def commands(self):
        """The words after `tfp-cpe` in each shell command that calls it."""
        lines = "".join(self.blocks).replace("\\\n", " ").splitlines()
        return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tfp-cpe")]

    def as_markdown(self):
        return "\n".join(f"```{self.language}\n{block}```\n" for block in self.blocks)


def examples_in(markdown, page):
    """A Python block goes on from the one before it, unless it imports the package anew."""
    scripts = []
    shell_blocks = []
    for language, block in FENCED_BLOCK.findall(markdown):
        if language == "python" and scripts and "import tfp_cpe" not in block:
            scripts[-1].append(block)
        elif language == "python":
            scripts.append([block])
        elif language in ("sh", "bash") and re.search("^tfp-cpe", block, re.MULTILINE):
            shell_blocks.append(block)
    examples = [Example(f"{page}-python-{number}", "python", blocks) for number, blocks in enumerate(scripts, 1)]
    examples += [Example(f"{page}-sh-{number}", "sh", [block]) for number, block in enumerate(shell_blocks, 1)]
    return examples


def released_examples():
    examples = []
    for path in sorted(RELEASED.glob("*/*.md")):
        examples += examples_in(path.read_text(encoding="utf-8"), f"{path.parent.name}/{path.stem}")
    return examples
