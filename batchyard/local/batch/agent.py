"""What the node agent does for any command: its directory, its variables, and the verdict on its end."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..folders import make_under, remove_tree
from ..wire import FOREVER, Json, batch_time, parse_duration
from .model import Job, Node
from .processes import Family

_REFERENCE = re.compile(r"\$(?:(\w+)|\{(\w+)\})", re.ASCII)


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None = None
    failure: Json | None = None

    @property
    def retriable(self) -> bool:
        """Batch retries a command that exited with an error, and nothing else."""
        return self.failure is not None and self.failure["code"] == "FailureExitCode"

    def report(self) -> Json:
        """The fields that every kind of execution information has in common."""
        fields = {"exitCode": self.exit_code, "failureInfo": self.failure}
        known = {name: value for name, value in fields.items() if value is not None}
        return {"endTime": batch_time(), "result": "failure" if self.failure else "success", **known}


def failed(code: str, message: str, detail: str, exit_code: int | None = None) -> Outcome:
    details = [{"name": "Message", "value": detail}]
    return Outcome(exit_code, {"category": "UserError", "code": code, "message": message, "details": details})


def ended(detail: str, was_running: bool = True) -> Outcome:
    return failed("TaskEnded", "The task was ended before it completed", detail, 137 if was_running else None)


def timed_out() -> Outcome:
    return ended("The task ran longer than its maximum wall-clock time")


def time_limit(constraints: Json) -> float | None:
    text = constraints.get("maxWallClockTime", FOREVER)
    return None if text == FOREVER else parse_duration(text)


def may_retry(retries: int, limit: int) -> bool:
    return limit == -1 or retries < limit


async def fresh_directory(node: Node, relative: str) -> Path:
    """An empty task directory, with its `wd` and its two logs."""
    if (node.root / relative).exists():
        await asyncio.to_thread(remove_tree, node.root / relative)
    folder = make_under(node.root, f"{relative}/wd").parent
    for log in ("stdout.txt", "stderr.txt"):
        (folder / log).touch()
    return folder


def job_variables(job: Job, node: Node, task_id: str) -> dict[str, str]:
    variables = {"AZ_BATCH_JOB_ID": job.id, "AZ_BATCH_TASK_ID": task_id}
    if preparation := job.doc.get("jobPreparationTask"):
        folder = node.root / job.directory(preparation["id"])
        variables.update(AZ_BATCH_JOB_PREP_DIR=str(folder), AZ_BATCH_JOB_PREP_WORKING_DIR=str(folder / "wd"))
    return variables


def job_settings(job: Job, task: Json) -> list[Json]:
    """The job's variables, then the task's own, which override them."""
    return [*job.doc.get("commonEnvironmentSettings", ()), *task.get("environmentSettings", ())]


def environment(
    node: Node, folder: Path, variables: dict[str, str], settings: Iterable[Json]
) -> dict[str, str]:
    result = {
        **node.environment,
        "AZ_BATCH_TASK_DIR": str(folder),
        "AZ_BATCH_TASK_WORKING_DIR": str(folder / "wd"),
        **variables,
    }
    for setting in settings:
        value = setting.get("value", "")
        result[setting["name"]] = _REFERENCE.sub(
            lambda found: result.get(found[1] or found[2], found[0]), value
        )
    return result


async def run_command(family: Family, command_line: str, folder: Path, variables: dict[str, str]) -> Outcome:
    try:
        code = await family.run(command_line, folder, variables)
    except FileNotFoundError as error:
        return failed("CommandProgramNotFound", "The specified command program is not found", str(error))
    except (OSError, ValueError) as error:
        return failed("CommandLaunchFailed", "The specified command line could not be launched", str(error))
    if code:
        message = "The task exited with an exit code representing a failure"
        return failed("FailureExitCode", message, message, code)
    return Outcome(0)
