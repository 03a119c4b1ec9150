"""The one place where a local stack differs from an Azure one: its endpoints and its credential."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from azure.core.credentials import TokenCredential

from batchyard.cloud.connection import Endpoints
from batchyard.cloud.services.credentials import FixedToken, SharedTokens, azure_credential
from batchyard.cloud.services.transport import new_transport
from batchyard.local.control import LocalCloud
from batchyard.spec.project import Project


@dataclass(frozen=True)
class Route:
    batch_url: str
    blob_url: str
    file_url: str
    credential: TokenCredential
    management_url: str | None = "https://management.azure.com"
    ca_file: Path | None = None
    storage_url: str = "https://{account}.{service}.core.windows.net"

    def to_account(self, account: str) -> "Route":
        """The same way in, to another storage account."""
        blob, file = (self.storage_url.format(account=account, service=name) for name in ("blob", "file"))
        return replace(self, blob_url=blob, file_url=file)

    def transport(self) -> Any:
        return new_transport(self.ca_file)


def route_to(endpoints: Endpoints, project: Project | None) -> Route:
    if endpoints.target == "azure":
        credential = SharedTokens(azure_credential(endpoints.tenant))
        return Route(endpoints.batch_url, endpoints.blob_url, endpoints.file_url, credential)
    local = LocalCloud((project or Project.find()).cloud_folder).start()
    return Route(
        batch_url=local.url("batch", endpoints.batch_account_id.rpartition("/")[2]),
        blob_url=local.url("blob", endpoints.storage_account),
        file_url=local.url("file", endpoints.storage_account),
        credential=FixedToken(local.token),
        management_url=None,
        ca_file=local.ca_file,
        storage_url=f"https://127.0.0.1:{local.port}/{{service}}/{{account}}",
    )
