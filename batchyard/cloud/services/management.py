"""The calls that Batchyard makes to Azure Resource Manager. None of them changes anything."""

from typing import Any
from urllib.parse import quote, urlsplit

from azure.core import PipelineClient
from azure.core.paging import ItemPaged
from azure.core.pipeline.policies import BearerTokenCredentialPolicy, RetryPolicy, UserAgentPolicy
from azure.core.rest import HttpRequest

from batchyard.cloud.services.batch_json import Json
from batchyard.cloud.services.route import ManagementRoute
from batchyard.errors import BatchyardError

SCOPE = "https://management.azure.com/.default"
_SUBSCRIPTIONS_VERSION, _RESOURCES_VERSION = "2022-12-01", "2025-04-01"
_VERSIONS = {
    "microsoft.authorization": "2022-04-01",
    "microsoft.batch": "2025-06-01",
    "microsoft.containerregistry": "2023-07-01",
    "microsoft.keyvault": "2026-02-01",
    "microsoft.network": "2024-05-01",
    "microsoft.storage": "2026-09-01",
}


class Management:
    def __init__(self, route: ManagementRoute) -> None:
        self._url = route.url
        self.root = f"/subscriptions/{route.subscription.id}"
        retries = RetryPolicy(retry_total=3, retry_connect=1, retry_read=1, retry_backoff_factor=0.25)
        policies = [
            UserAgentPolicy(user_agent="batchyard"),
            retries,
            BearerTokenCredentialPolicy(route.credential, SCOPE),
        ]
        self._client = PipelineClient(route.url, policies=policies, transport=route.transport())

    def subscription(self) -> Json:
        return self._call("GET", self._address(self.root, _SUBSCRIPTIONS_VERSION))

    def provider(self, namespace: str) -> Json:
        return self._call("GET", self._address(f"{self.root}/providers/{namespace}", _RESOURCES_VERSION))

    def resource(self, resource_id: str) -> Json:
        return self._call("GET", self._address(resource_id))

    def permissions(self, scope: str) -> list[Json]:
        """One entry for each role that the caller has there."""
        return self._list(f"{scope}/providers/Microsoft.Authorization/permissions")

    def batch_accounts(self) -> list[Json]:
        return self._list(f"{self.root}/providers/Microsoft.Batch/batchAccounts")

    def batch_account_quota(self, region: str) -> Json:
        return self.resource(f"{self._batch_in(region)}/quotas")

    def sizes(self, region: str) -> list[Json]:
        return self._list(f"{self._batch_in(region)}/virtualMachineSkus")

    def pools(self, account_id: str) -> list[Json]:
        return self._list(f"{account_id}/pools")

    def batch_name(self, name: str, region: str) -> Json:
        return self._check_name(self._batch_in(region), name, "Microsoft.Batch/batchAccounts")

    def storage_name(self, name: str) -> Json:
        where = f"{self.root}/providers/Microsoft.Storage"
        return self._check_name(where, name, "Microsoft.Storage/storageAccounts")

    def _batch_in(self, region: str) -> str:
        return f"{self.root}/providers/Microsoft.Batch/locations/{region}"

    def _check_name(self, where: str, name: str, kind: str) -> Json:
        return self._call(
            "POST", self._address(f"{where}/checkNameAvailability"), {"name": name, "type": kind}
        )

    def _list(self, path: str) -> list[Json]:
        def fetch(link: str | None) -> Json:
            # The token goes with each request, so it must not follow a link to another host.
            if link and urlsplit(link).hostname != urlsplit(self._url).hostname:
                raise BatchyardError(f"Azure's list goes on at another host, {urlsplit(link).hostname}.")
            return self._call("GET", link or self._address(path))

        def unpack(page: Json) -> tuple[Any, Any]:
            return page.get("nextLink") or None, page.get("value", [])

        return list(ItemPaged(fetch, unpack))

    def _address(self, path: str, version: str | None = None) -> str:
        """The URL of a path. By default it has the API version of the last provider that the path names."""
        _, found, rest = path.lower().rpartition("/providers/")
        version = version or (_VERSIONS[rest.partition("/")[0]] if found else _RESOURCES_VERSION)
        return f"{self._url}{quote(path)}?api-version={version}"

    def _call(self, method: str, url: str, body: Json | None = None) -> Json:
        reply = self._client.send_request(HttpRequest(method, url, json=body))
        reply.raise_for_status()
        return reply.json()
