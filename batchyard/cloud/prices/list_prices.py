"""Node prices, in US dollars an hour, from Azure's Retail Prices API. It needs no sign-in."""

import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

from batchyard.cloud.cache import cache_file, write_atomically
from batchyard.spec.stack import PoolSpec

API = "https://prices.azure.com/api/retail/prices"
PATIENCE = 4.0
_FRESH, _USABLE = 24 * 3600, 30 * 24 * 3600
_MAX_PAGES = 20

Rates = dict[str, float]  # under "spot" and "dedicated", where Azure lists one


def node_prices(
    pools: Sequence[PoolSpec], region: str | None, patience: float = PATIENCE
) -> list[float | None]:
    """The price of one node of each pool; None where it is unknown. Without a region, nothing is asked."""
    sizes = {pool.vm_size for pool in pools if pool.price_per_hour is None}
    api = os.environ.get("BATCHYARD_PRICES_URL") or API
    listed = _list_prices(api, region, sizes, patience) if region and api != "none" else {}
    return [
        listed.get(pool.vm_size, {}).get("spot" if pool.spot else "dedicated")
        if pool.price_per_hour is None
        else pool.price_per_hour
        for pool in pools
    ]


def _list_prices(api: str, region: str, sizes: set[str], patience: float) -> dict[str, Rates]:
    found: dict[str, Rates] = {}
    # Requests run in threads that we can stop waiting for. A socket timeout does not cover DNS or a slow reply.
    threads = [
        threading.Thread(target=_look_up, args=(api, region, size, found), daemon=True) for size in sizes
    ]
    for thread in threads:
        thread.start()
    limit = time.monotonic() + patience
    for thread in threads:
        thread.join(max(0, limit - time.monotonic()))
    return dict(found)


def _look_up(api: str, region: str, size: str, found: dict[str, Rates]) -> None:
    file = cache_file("prices", (api, region, size))
    with suppress(OSError, ValueError):
        if (age := time.time() - file.stat().st_mtime) < _USABLE:
            found[size] = dict(json.loads(file.read_bytes()))
        if age < _FRESH:
            return
    with suppress(OSError, HTTPException, ValueError, LookupError, TypeError):
        found[size] = _rates(list(_items(api, region, size)))
        write_atomically(file, json.dumps(found[size]).encode())


def _items(api: str, region: str, size: str) -> Iterator[dict[str, Any]]:
    condition = (
        f"serviceName eq 'Virtual Machines' and priceType eq 'Consumption' "
        f"and armRegionName eq '{region}' and armSkuName eq '{size}'"
    )
    url = f"{api}?$filter={quote(condition)}"
    for _ in range(_MAX_PAGES):
        with urlopen(url, timeout=30) as reply:
            page = json.load(reply)
        yield from page["Items"]
        if not (url := page["NextPageLink"]):
            return
        url = url.replace(" ", "%20")
    raise ValueError("too many pages")


def _rates(items: list[dict[str, Any]]) -> Rates:
    """Keep only current Linux prices. Azure also lists Windows, Cloud Services, low priority and future ones."""
    rates, today = {}, f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    for item in sorted(items, key=lambda item: item["effectiveStartDate"]):
        name = f"{item['productName']} {item['skuName']}".lower().replace(" ", "")
        other = any(word in name for word in ("windows", "cloudservices", "lowpriority"))
        current = item["effectiveStartDate"] <= today
        if current and not other and item["unitOfMeasure"] == "1 Hour" and item["retailPrice"] > 0:
            rates["spot" if name.endswith("spot") else "dedicated"] = float(item["retailPrice"])
    return rates
