"""The entry point."""

import os
import sys
import warnings
from collections.abc import Sequence

from tfp_cpe.checks import InputError
from tfp_cpe.cli.arguments import build_parser
from tfp_cpe.study.invocation import invoked_as


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when it ran to its end, 2 for bad input, and 130 after Ctrl-C."""
    parser = build_parser()
    try:
        arguments = parser.parse_args(argv)
        if arguments.command is None:
            parser.print_help()
            return 2
        from tfp_cpe.cli.commands import COMMANDS  # Late, so that --help answers at once.

        with invoked_as(sys.argv[1:] if argv is None else argv), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            COMMANDS[arguments.command](arguments)
    except BrokenPipeError:  # A reader such as `head` has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"tfp-cpe: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("tfp-cpe: interrupted.", file=sys.stderr)
        return 130
    return 0


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"tfp-cpe: warning: {message}", file=sys.stderr)
