"""Local stacks to measure against, and the plain SDK clients that the baselines use."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from azure.batch import BatchClient
from azure.storage.fileshare import ShareClient

from batchyard.cloud.services.route import Route
from batchyard.local.control import LocalCloud
from benchmarks.timing import Sample, timed
from tests.harness import CPU, Site

WARM_POOL = CPU | {"min_nodes": 1, "max_nodes": 1, "slots": 2}


@contextmanager
def idle_site(root: Path) -> Iterator[Site]:
    """Its cloud's clock all but stands still, so no node comes and no task competes for the processor."""
    with closing(Site(root)) as site:
        site.env["BATCHYARD_LOCAL_CLOCK"] = "0.01"
        yield site


@contextmanager
def warm_site(root: Path) -> Iterator[Site]:
    """Deployed, with one node of two slots that has run the job `first`."""
    with closing(Site(root)) as site:
        site.configure(pools={"cpu": WARM_POOL})
        site.up()
        site.finish("first", {"command": "true", "outputs": ["model"]})
        yield site


def cloud_of(site: Site) -> LocalCloud:
    return LocalCloud(site.project.cloud_folder)


def set_latency(site: Site, seconds: float) -> None:
    cloud_of(site).inject("latency", seconds=seconds)


def runs_folder(site: Site) -> Path:
    """The runs share as a node has it mounted, for putting in what a run would have written."""
    return next(site.project.cloud_folder.glob("**/runs/.batchyard")).parent.resolve()


def counted(site: Site, take: Callable[[], Sample]) -> Sample:
    """The sample, with the number of requests that the site's cloud got meanwhile."""
    cloud_of(site).requests(reset=True)
    sample = take()
    counts = cloud_of(site).requests()
    return replace(sample, requests=counts["batch"] + counts["file"] + counts["blob"])


def command(site: Site, *arguments: object) -> Sample:
    """One `batchyard` command, from the start of its process to its exit."""
    return counted(site, lambda: timed(lambda: site.batchyard(*arguments)))


def batch_client(route: Route) -> BatchClient:
    return BatchClient(route.batch_url, route.credential, **_loopback(route))


def runs_client(route: Route) -> ShareClient:
    options = {"credential": route.credential, "token_intent": "backup", **_loopback(route)}
    return ShareClient(route.file_url, "runs", **options)


def _loopback(route: Route) -> dict[str, Any]:
    """Trust the local cloud's certificate, and use no proxy. Everything else is the SDK's default."""
    return {"connection_verify": str(route.ca_file), "use_env_settings": False}
