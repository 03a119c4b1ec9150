import os
import shutil

import pytest
from harness import LIVE, Site
from hypothesis import settings

from batchyard.api.project.pulumi_cli import ensure_pulumi

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "live: with BATCHYARD_LIVE=1, runs against your Azure subscription")
    os.environ.setdefault("BATCHYARD_PRICES_URL", "none")
    if not shutil.which("pulumi"):
        os.environ["PATH"] += os.pathsep + str(ensure_pulumi().parent)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Tests that share a deployed stack go to one worker, so that it is deployed once.
        if "shared" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = (
            "failed",
            f"CI installs everything, so nothing may skip: {report.longrepr}",
        )
    return report


def _is_live(request):
    return LIVE and request.node.get_closest_marker("live") is not None


@pytest.fixture
def site(request, tmp_path):
    """A project of the test's own. Its path has a space and an accent, as users' do."""
    made = Site(tmp_path / "my café", live=_is_live(request))
    yield made
    made.close()


@pytest.fixture(scope="module")
def shared(request, tmp_path_factory):
    """One stack for a module's tests, set up by the module's `deploy(site)`."""
    made = Site(tmp_path_factory.mktemp("shared") / "project", live=_is_live(request))
    try:
        request.module.deploy(made)
        yield made
    finally:
        made.close()
