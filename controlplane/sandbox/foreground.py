"""Keeps a command in the foreground until it is told to stop, or one of its children dies."""

import signal
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from controlplane.sandbox.process import Process, ProcessFailed

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def until_signalled() -> Iterator[None]:
    """The first signal unwinds the block, wherever it is. Later ones do not disturb the clean-up."""

    def unwind(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, unwind)
    with suppress(KeyboardInterrupt):
        yield


def supervise(processes: Collection[Process]) -> None:
    while True:
        for process in processes:
            if process.returncode is not None:
                raise ProcessFailed(f"{process.name} exited with {process.returncode}:\n{process.tail()}")
        time.sleep(0.5)
