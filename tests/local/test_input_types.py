"""The table of azure-native's input types, and the stand-in provider's check against it."""

import asyncio

import pytest

from batchyard.local.arm import kinds
from batchyard.local.arm.properties import UNKNOWN
from batchyard.local.arm.schema import TYPES_FILE, input_problems
from scripts.provider_types import table_text

ACCOUNT = {"resourceGroupName": "group", "kind": "StorageV2", "sku": {"name": "Standard_LRS"}}


def test_the_table_is_that_of_the_installed_sdk():
    assert TYPES_FILE.read_text() == asyncio.run(table_text()), "Run `python scripts/provider_types.py`."


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"enableNfsV3": True, "tags": {"team": "a"}, "encryption": UNKNOWN}, None),
        ({"enable_nfs_v3": True}, "unknown property 'enable_nfs_v3'"),
        ({"enableNfsV3": 1}, "'enableNfsV3' must be true or false"),
        ({"sku": {}}, "missing required property 'sku.name'"),
        ({"sku": "Standard_LRS"}, "'sku' must be an object"),
        ({"tags": []}, "'tags' must be a map"),
        ({"tags": {"team": 1}}, "'tags.team' must be a string"),
        (
            {"networkRuleSet": {"defaultAction": "No"}},
            "'networkRuleSet.defaultAction' must be one of Allow, Deny",
        ),
        (
            {"networkRuleSet": {"defaultAction": "Deny", "ipRules": {}}},
            "'networkRuleSet.ipRules' must be a list",
        ),
        (
            {"networkRuleSet": {"defaultAction": "Deny", "ipRules": [{}]}},
            "missing required property 'networkRuleSet.ipRules[0].iPAddressOrRange'",
        ),
    ],
)
def test_wrong_inputs_are_named(change, problem):
    found = input_problems(kinds.STORAGE_ACCOUNT, ACCOUNT | change)
    assert [sentence for _, sentence in found] == ([problem] if problem else [])
