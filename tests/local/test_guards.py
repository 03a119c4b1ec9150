import os
import re

import pytest

from batchyard.local.batch.operations import ROUTES
from batchyard.local.storage.api import SERVICES


def spellings(relative):
    """A path whose dots and slashes the client would otherwise resolve before sending it."""
    return relative.replace("/", "%2F"), relative.replace(".", "%2E").replace("/", "%2f")


def test_every_route_refuses_a_request_without_the_token(azure):
    routes = [("POST", path, {}, 401) for path in ("arm/create", "control/inject", "control/requests", "")]
    for template, methods in ROUTES.items():
        path = f"batch/{azure.name}/{re.sub(r'{.*?}', 'x', template)}"
        routes += [(method, path, {"api-version": "1"}, 403) for method in methods]
    for service, operations in SERVICES.items():
        for method, restype, comp in operations:
            routes.append(
                (method, f"{service}/{azure.name}/{service}s/x", {"restype": restype, "comp": comp}, 401)
            )
    for method, path, query, status in routes:
        response = azure.session.request(
            method, f"https://127.0.0.1:{azure.endpoint.port}/{path}", params=query
        )
        assert response.status_code == status, (method, path)


@pytest.mark.parametrize("owner", ["task", "node"])
def test_no_path_leads_out_of_a_task_or_a_node(azure, tmp_path, owner):
    outside = tmp_path / "outside"
    outside.write_text("private")
    azure.pool()
    azure.job()
    azure.task("t", f'ln -s "{tmp_path}" link; pwd')
    place = azure.task_in("completed", "t").node_info
    working = azure.output("t").strip()
    files = "jobs/job/tasks/t/files"
    if owner == "node":
        files = f"pools/pool/nodes/{place.node_id}/files/{place.task_root_directory}"
    for path in ("link/outside", *spellings(os.path.relpath(outside, working))):
        response = azure.request("GET", "batch", f"{files}/wd/{path}", params={"api-version": "1"})
        assert (response.status_code, response.json()["code"]) == (400, "InvalidUri")
    listed = list(azure.batch.list_node_files("pool", place.node_id, recursive=True))
    assert [file.name for file in listed if file.name.endswith("stdout.txt")]
    assert not [file.name for file in listed if "link" in file.name]


def test_a_rename_takes_nothing_from_outside_the_share(azure, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("private")
    (azure.folder("file") / "link").symlink_to(tmp_path)
    for path in ("link/outside", *spellings(os.path.relpath(outside, azure.folder("file")))):
        source = f"{azure.endpoint.url('file', azure.name)}/files/{path}"
        headers = {"x-ms-file-request-intent": "backup", "x-ms-file-rename-source": source}
        response = azure.request("PUT", "file", "files/taken?comp=rename", headers=headers)
        # A link is no directory of the share, so the source's parent is not found.
        assert response.status_code == (404 if path == "link/outside" else 400)
    assert outside.exists()
    assert not (azure.folder("file") / "taken").exists()
