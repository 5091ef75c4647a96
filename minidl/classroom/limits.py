"""Measuring a process and its children from outside, which works alike on Linux, macOS and Windows."""

import time
from contextlib import suppress

import psutil

LOOK_FOR_CHILDREN = 0.25  # seconds. It means listing every process on the machine
IDLE = 1.0  # seconds


class Meter:
    def __init__(self, pid: int) -> None:
        self.family = {psutil.Process(pid): 0.0}  # each one's processor time. A child stays here when it is orphaned
        self.looked = self.last_busy = time.monotonic()
        self.memory_mb = 0.0

    def find_children(self) -> None:
        for process in list(self.family):
            with suppress(psutil.Error):
                self.family = dict.fromkeys(process.children(recursive=True), 0.0) | self.family
        self.looked = time.monotonic()

    def tick(self) -> float:
        """Update `memory_mb`, and return the seconds spent since the last tick, on a processor or asleep.

        Time spent waiting for a turn on a busy machine is not counted, so that it changes nobody's score.
        """
        now = time.monotonic()
        if now - self.looked > LOOK_FOR_CHILDREN:
            self.find_children()
        before, self.memory_mb = sum(self.family.values()), 0.0
        for process in self.family:
            with suppress(psutil.Error), process.oneshot():
                self.family[process] = max(self.family[process], sum(process.cpu_times()[:2]))
                self.memory_mb += process.memory_info().rss / 2**20
        spent = sum(self.family.values()) - before
        if spent == 0 and now - self.last_busy < IDLE:
            return 0.0
        asleep = now - self.last_busy if spent == 0 else 0.0
        self.last_busy = now
        return spent + asleep

    def kill(self) -> None:
        self.find_children()
        for process in self.family:
            with suppress(psutil.Error):
                process.kill()
