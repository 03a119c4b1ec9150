"""The attempt on each of a task's other nodes."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from .attempt import Attempt
from .errors import Ended
from .group import Follower
from .machine import Machine
from .task import Task


class Worker(Attempt):
    def __init__(
        self, machine: Machine, task: Task, follower: Follower, told_to_stop: threading.Event
    ) -> None:
        super().__init__(machine, task, follower, told_to_stop)
        self.leader = follower.leader
        self.checks += [follower.check, self._serve_spawns]

    def run(self) -> Ended:
        ending = super().run()
        self.leader.send("bye")
        return ending

    def work(self, held: ExitStack) -> None:
        self.take_gpus(held)
        self.leader.send("gpus", indexes=self.gpus)
        self.prepare(held)
        self.leader.send("ready")
        self.supervisor.wait_until(lambda: "go" in self.leader.heard)
        self.supervisor.wait(self.start_ranks())
        self.leader.send("done")
        self.supervisor.wait_until(lambda: False)  # until the primary says stop

    def report(self, ending: Ended) -> None:
        if ending.reason:
            if not (ending.log or "").startswith("rank-"):
                ending.reason = f"on node {self.group.rank}: {ending.reason}"
            self.leader.send("failed", ending=ending.as_json())

    def meet_after_ranks(self) -> Callable[[], bool]:
        self.leader.send("ranks ended")
        return lambda: self.leader.closed or "ranks ended" in self.leader.heard

    def _serve_spawns(self) -> None:
        while self.mpi and self.leader.requests:
            self.mpi.spawn(self.leader.requests.pop(0)["command"])
