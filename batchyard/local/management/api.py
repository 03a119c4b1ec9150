"""Resource Manager's routes, API versions and paging."""

import re

from starlette.requests import Request

from ..arm import kinds
from ..web import parse_json, read_body
from ..wire import ApiError, Json, not_implemented
from .subscription import Subscription

SERVICE = "management"

_PAGE = 50
# The API versions that are served, by provider. Subscriptions have their own.
_VERSIONS = {
    "subscriptions": ("2022-12-01",),
    "microsoft.resources": ("2024-03-01", "2025-04-01"),
    "microsoft.authorization": ("2022-04-01",),
    "microsoft.batch": ("2024-07-01", "2025-06-01"),
    "microsoft.containerregistry": ("2023-07-01",),
    "microsoft.keyvault": ("2026-02-01",),
    "microsoft.network": ("2024-05-01",),
    "microsoft.storage": ("2024-01-01", "2026-09-01"),
}


async def handle(subscription: Subscription, request: Request, path: str) -> Json:
    body = parse_json(await read_body(request, 1 << 16))
    path = path.rstrip("/").lower()
    subscription.admit()
    if not (found := re.fullmatch(r"/subscriptions/([^/]+)(.*)", path)):
        raise not_implemented(f"{request.method} {path}")
    if found[1] != kinds.SUBSCRIPTION:
        raise ApiError(404, "SubscriptionNotFound", f"The subscription '{found[1]}' could not be found.")
    _check_version(found[2], request.query_params.get("api-version"))
    answer = await _answer(subscription, request.method, found[2].split("/")[1:], body)
    return _page(request, answer) if isinstance(answer, list) else answer


async def _answer(subscription: Subscription, method: str, parts: list[str], body: Json) -> Json | list[Json]:
    match method, parts:
        case "GET", []:
            return subscription.describe()
        case "GET", ["providers", namespace]:
            return subscription.provider(namespace)
        case "GET", [*scope, "providers", "microsoft.authorization", "permissions"]:
            return subscription.permissions(_id(scope))
        case "GET", ["providers", "microsoft.batch", "batchaccounts"]:
            return await subscription.list_of(kinds.BATCH_ACCOUNT, kinds.ROOT)
        case "GET", ["providers", "microsoft.batch", "locations", region, "quotas"]:
            return subscription.account_quota(region)
        case "GET", ["providers", "microsoft.batch", "locations", region, "virtualmachineskus"]:
            return subscription.sizes(region)
        case "POST", ["providers", "microsoft.batch", "locations", region, "checknameavailability"]:
            subscription.check_region(region)
            return subscription.name_availability(kinds.BATCH_ACCOUNT, body)
        case "POST", ["providers", "microsoft.storage", "checknameavailability"]:
            return subscription.name_availability(kinds.STORAGE_ACCOUNT, body)
        case "GET", ["resourcegroups", _, "providers", "microsoft.batch", "batchaccounts", _, "pools"]:
            return await subscription.list_of(kinds.POOL, subscription.require(_id(parts[:-1])).id)
        case "GET", ["resourcegroups", *_] if len(parts) % 2 == 0:
            return await subscription.resource(_id(parts))
    raise not_implemented(f"{method} {_id(parts)}")


def _id(parts: list[str]) -> str:
    return "/".join([kinds.ROOT, *parts])


def _check_version(path: str, version: str | None) -> None:
    """`path` is what follows the subscription's id."""
    if version is None:
        message = "The api-version query parameter (?api-version=) is required for all requests."
        raise ApiError(400, "MissingApiVersionParameter", message)
    providers = re.findall(r"/providers/([^/]+)(?=/)", path)
    owner = providers[-1] if providers else "microsoft.resources" if path else "subscriptions"
    if owner not in _VERSIONS:
        raise not_implemented(f"the provider {owner}")
    if version not in _VERSIONS[owner]:
        message = f"The api-version '{version}' is invalid. The supported versions are {_VERSIONS[owner]}."
        raise ApiError(400, "InvalidApiVersionParameter", message)


def _page(request: Request, items: list[Json]) -> Json:
    token = request.query_params.get("$skiptoken", "0")
    if not token.isdecimal():
        raise ApiError(400, "InvalidSkipToken", "The skip token is not valid.")
    end = int(token) + _PAGE
    page: Json = {"value": items[int(token) : end]}
    if end < len(items):
        page["nextLink"] = str(request.url.include_query_params(**{"$skiptoken": end}))
    return page
