"""The entry point."""

import os
import sys
import warnings
from collections.abc import Sequence

from tfp_cpe.checks import InputError
from tfp_cpe.cli.arguments import build_parser
from tfp_cpe.cli.interrupt import INTERRUPTED, prompt_interrupts


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Its status is 0, or 1 for a fault of the system, 2 for bad input, 3 if a fit failed, and 130."""
    parser = build_parser()
    phrase = str
    try:
        arguments = parser.parse_args(argv)
        if arguments.command is None:
            parser.print_help()
            return 2
        from tfp_cpe.cli.commands import COMMANDS  # Late, so that --help answers at once.
        from tfp_cpe.cli.invocation import CommandLine

        arguments.frontend = CommandLine(sys.argv[1:] if argv is None else argv, arguments.parser)
        phrase = arguments.frontend.phrase
        with warnings.catch_warnings(), prompt_interrupts():
            warnings.showwarning = lambda text, *_: print(f"tfp-cpe: warning: {phrase(str(text))}", file=sys.stderr)
            return COMMANDS[arguments.command](arguments) or 0
    except BrokenPipeError:  # A reader such as `head` has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"tfp-cpe: error: {phrase(str(error))}", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interrupt:
        print("tfp-cpe: interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        return INTERRUPTED
    return 0
