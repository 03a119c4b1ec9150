"""List prices, from a loopback server that pages as Azure's Retail Prices API does."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from batchyard.cloud.prices.list_prices import node_prices
from batchyard.spec.stack import PoolSpec

T4 = "Standard_NC4as_T4_v3"


def meter(price, sku="NC4as T4 v3", product="Virtual Machines NCasT4 v3 Series", start="2024-01-01"):
    dated = {"effectiveStartDate": f"{start}T00:00:00Z", "unitOfMeasure": "1 Hour"}
    return {"retailPrice": price, "skuName": sku, "productName": product, **dated}


METERS = [
    meter(0.7, product="Virtual Machines NCasT4 v3 Series Windows"),
    meter(0.1, sku="NC4as T4 v3 Low Priority"),
    meter(0.5),
    meter(0.4, start="2020-01-01"),
    meter(0.9, start="2999-01-01"),
    meter(0.2, sku="NC4as T4 v3 Spot"),
]


class Prices(BaseHTTPRequestHandler):
    def do_GET(self):
        query = {key: value for key, (value,) in parse_qs(urlsplit(self.path).query).items()}
        self.server.asked.append(query)
        self.server.answering.wait()
        wanted = (
            f"armSkuName eq '{T4}'" in query["$filter"] and "armRegionName eq 'westus2'" in query["$filter"]
        )
        items, skip = METERS if wanted else [], int(query.get("$skip", 0))
        link = (
            f"{self.server.url}?{urlencode(query | {'$skip': skip + 2})}" if skip + 2 < len(items) else None
        )
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"Items": items[skip : skip + 2], "NextPageLink": link}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Prices) as server:
        server.url, server.asked, server.status = (
            f"http://127.0.0.1:{server.server_port}/api/retail/prices",
            [],
            200,
        )
        server.answering = threading.Event()
        server.answering.set()
        for name, value in {
            "BATCHYARD_PRICES_URL": server.url,
            "XDG_CACHE_HOME": tmp_path,
            "no_proxy": "*",
        }.items():
            monkeypatch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


def pool(size=T4, **keys):
    return PoolSpec.model_validate({"vm_size": size, "max_nodes": 1, **keys})


def test_todays_linux_prices_are_found_across_pages_and_cached(api):
    pools = [pool(), pool(spot=True), pool(price_per_hour=3), pool("Standard_D4ds_v5")]
    for _ in range(2):
        assert node_prices(pools, "westus2", patience=60) == [0.5, 0.2, 3, None]
        assert len(api.asked) == 4


def test_nothing_is_asked_without_a_region_or_for_a_given_price(api):
    assert (node_prices([pool()], None), node_prices([pool(price_per_hour=0)], "westus2")) == ([None], [0])
    assert api.asked == []


def test_a_failing_api_gives_an_earlier_price_or_none(api, tmp_path):
    node_prices([pool()], "westus2", patience=60)
    (cached,) = tmp_path.glob("batchyard/prices/*")
    api.status = 429
    for days, price in ((2, 0.5), (40, None)):
        os.utime(cached, (0, cached.stat().st_ctime - days * 86400))
        assert node_prices([pool()], "westus2", patience=60) == [price]
    assert len(api.asked) == 5


def test_a_silent_api_is_not_waited_for(api):
    api.status = 500  # so that the abandoned request caches nothing after the test
    api.answering.clear()
    assert node_prices([pool()], "westus2", patience=0.1) == [None]
