"""Ending soon after Ctrl-C, although Python sees it only once TensorFlow has finished its block of steps."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
_GRACE_SECONDS = 3


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Leave without cleaning up if the usual way takes too long. A run folder is sound at every moment."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signals, sender = socket.socketpair()
    has_ended = threading.Event()

    def watch() -> None:
        with signals:
            for number in iter(lambda: signals.recv(1), b""):
                if number[0] == signal.SIGINT and not has_ended.wait(_GRACE_SECONDS):
                    print("tfp-cpe: interrupted. The same command goes on from its last checkpoint.", file=sys.stderr)
                    os._exit(INTERRUPTED)

    sender.setblocking(False)
    before = signal.set_wakeup_fd(sender.fileno())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
        signal.set_wakeup_fd(before)
        sender.close()
