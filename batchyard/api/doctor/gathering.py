"""Ask Azure. A question that fails becomes an `Unanswered`, so that the others are still asked."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from azure.core.exceptions import AzureError
from azure.core.paging import ItemPaged

from batchyard.api.doctor.facts import Caller, Facts, Unanswered
from batchyard.api.doctor.layout import Layout
from batchyard.api.doctor.needs import providers_needed, rights_needed
from batchyard.cloud.connection import Endpoints
from batchyard.cloud.parallel import each
from batchyard.cloud.services.azure_errors import code_of, status_of
from batchyard.cloud.services.batch import Batch
from batchyard.cloud.services.batch_json import Json
from batchyard.cloud.services.management import SCOPE, Management
from batchyard.cloud.services.route import ManagementRoute, route_to
from batchyard.cloud.services.whoami import claims_in, name_in_token
from batchyard.errors import BatchyardError
from batchyard.spec.project import Project

T = TypeVar("T")

# Off Azure, a managed identity takes minutes to give up.
_SIGN_IN_PATIENCE = 30


def attempt(question: Callable[[], T]) -> T | Unanswered:
    try:
        return question()
    except AzureError as error:
        message = getattr(getattr(error, "error", None), "message", None) or error.message
        reason = str(message).strip().partition("\n")[0]
        if (status := status_of(error)) is None:
            return Unanswered(reason)
        return Unanswered(f"Azure answered {status} {code_of(error)}: {reason}", status, code_of(error))
    except (BatchyardError, OSError, ValueError) as error:  # ValueError is for a bad certificate or tenant.
        return Unanswered(str(error))


def sign_in(route: ManagementRoute, patience: float = _SIGN_IN_PATIENCE) -> Caller | Unanswered:
    answer: Future[str | Unanswered] = Future()

    def fetch() -> None:
        try:
            answer.set_result(attempt(lambda: route.credential.get_token(SCOPE).token))
        except Exception as error:
            answer.set_exception(error)

    # The failure is reported as a check. Without a handler, Python would also print the library's warning.
    if not (library := logging.getLogger("azure.identity")).handlers:
        library.addHandler(logging.NullHandler())
    # A daemon thread does not keep the command from ending.
    threading.Thread(target=fetch, daemon=True).start()
    try:
        token = answer.result(patience)
    except TimeoutError:
        return Unanswered(f"No token came in {patience:g}s.")
    if isinstance(token, Unanswered):
        return token
    return Caller(name_in_token(token) or "this machine's user", claims_in(token).get("oid"))


def gather(azure: Management, route: ManagementRoute, layout: Layout, project: Project) -> Facts:
    region, name = layout.spec.region, layout.names.account
    name_checks: dict[str, Callable[[], Json]] = {}
    if layout.makes_account:
        name_checks["Batch account"] = partial(azure.batch_name, name, region)
    if layout.makes_storage:
        name_checks["storage account"] = partial(azure.storage_name, name)
    ids = [layout.group_id, layout.account_id, *layout.existing.values()]
    facts = Facts(
        layout,
        datetime.now(UTC),
        providers=_ask_all({key: partial(azure.provider, key) for key in providers_needed(layout.spec)}),
        permissions=_ask_all(
            {key: partial(azure.permissions, key) for key in [layout.root, *rights_needed(layout)]}
        ),
        resources=_ask_all({key: partial(azure.resource, key) for key in ids}),
        names=_ask_all(name_checks),
        **_ask_all(
            {
                "account_quota": partial(azure.batch_account_quota, region),
                "accounts": azure.batch_accounts,
                "sizes": partial(azure.sizes, region),
            }
        ),
    )
    if isinstance(account := facts.account, Unanswered):
        return replace(facts, pools=account, images=account, batch_access=account)
    batch = _batch_of(account, layout, route, project)
    questions = {
        "pools": partial(azure.pools, layout.account_id),
        "images": partial(_images, batch),
        "batch_access": batch.check_access,
    }
    return replace(facts, **_ask_all(questions))


def _images(batch: Batch) -> list[Json]:
    def fetch(link: str | None) -> Json:
        return batch.call("GET", "/supportedimages", query=dict(parse_qsl(urlsplit(link or "").query))).json()

    return list(ItemPaged(fetch, lambda page: (page.get("odata.nextLink"), page.get("value", []))))


def _ask_all(questions: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    return dict(zip(questions, each(attempt, questions.values(), threads=8), strict=True))


def _batch_of(account: Json, layout: Layout, route: ManagementRoute, project: Project) -> Batch:
    endpoints = Endpoints(
        target=layout.spec.target,
        tenant=route.subscription.tenant,
        prefix=layout.names.prefix,
        batch_account_id=account["id"],
        batch_url=f"https://{account['properties'].get('accountEndpoint', '')}",
        storage_account=layout.names.account,
        blob_url="",
        file_url="",
    )
    return Batch(route_to(endpoints, project), account["id"])
