"""Processors that stall at a point where a signal is hard to handle. Each then creates the file `model`."""

import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from derain_ros.inference.stream import Stream
from derain_ros.offline.options import ProcessorConfig


class StalledInImport(ProcessorConfig):
    """Like an import that suppresses every exception."""

    def load(self):
        while True:
            try:
                self.stall()
            except BaseException as error:
                print("suppressed", repr(error), flush=True)

    def stall(self):
        Path(self.model).touch()
        time.sleep(600)


class StalledInFinalizer(StalledInImport):
    def load(self):
        return partial(Stream.from_processor, self.process)

    def process(self, rgb):
        type("Garbage", (), {"__del__": lambda _: self.stall()})()
        self.stall()


class DiscardingSystemExit(StalledInFinalizer):
    """Like an extension module that clears the pending exception."""

    def process(self, rgb):
        with suppress(SystemExit):
            self.stall()
        self.stall()


class SlowCleanup(StalledInFinalizer):
    """Its cleanup outlasts several signals, handles an error of its own, and then deletes `model`."""

    def process(self, rgb):
        try:
            self.stall()
        finally:
            try:
                raise OSError
            except OSError:
                time.sleep(0.5)
            Path(self.model).unlink()


class IgnoringSigterm(StalledInFinalizer):
    def process(self, rgb):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self.stall()
