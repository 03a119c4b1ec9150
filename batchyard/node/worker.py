"""The attempt on a node other than the primary."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from batchyard.contract import paths

from .attempt import Attempt
from .errors import Ended
from .group import Follower, Say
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
        self.leader.send(Say.BYE)
        return ending

    def work(self, held: ExitStack) -> None:
        self.take_gpus(held)
        self.leader.send(Say.GPUS, indexes=self.gpus)
        self.prepare(held)
        self.leader.send(Say.READY)
        self.supervisor.wait_until(lambda: Say.GO in self.leader.heard)
        self.supervisor.wait(self.start_ranks())
        self.leader.send(Say.DONE)
        # Wait until the primary says stop, at which a check raises `Ended`.
        self.supervisor.wait_until(lambda: False)

    def report(self, ending: Ended) -> None:
        if ending.reason:
            if not paths.is_rank_log(ending.log):
                ending.reason = f"on node {self.group.rank}: {ending.reason}"
            self.leader.send(Say.FAILED, ending=ending.to_message())

    def meet_after_ranks(self) -> Callable[[], bool]:
        self.leader.send(Say.RANKS_ENDED)
        return lambda: self.leader.closed or Say.RANKS_ENDED in self.leader.heard

    def _serve_spawns(self) -> None:
        while self.mpi and self.leader.requests:
            self.mpi.spawn(self.leader.requests.pop(0)["command"])
