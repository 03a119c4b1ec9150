"""Which API versions the local cloud serves, and the other things that its provider is strict about."""

import pytest

from batchyard.local.arm import kinds
from batchyard.local.arm.api_versions import VERSIONED, require_served
from batchyard.local.arm.caller import check_principal_type
from batchyard.local.arm.lag import Lag
from batchyard.local.wire import ApiError


@pytest.mark.parametrize(
    ("today", "retired"), [("2027-02-26", set()), ("2027-02-27", {kinds.VAULT.token, kinds.SECRET.token})]
)
def test_only_key_vaults_default_version_is_retired(monkeypatch, today, retired):
    monkeypatch.setenv("BATCHYARD_LOCAL_DATE", today)
    refused = set()
    for token in (*kinds.KINDS, *VERSIONED):
        try:
            require_served(token)
        except ApiError:
            refused.add(token)
    assert refused == retired


def test_a_wrong_date_is_explained(monkeypatch):
    monkeypatch.setenv("BATCHYARD_LOCAL_DATE", "March")
    with pytest.raises(ApiError, match="BATCHYARD_LOCAL_DATE is not valid: 'March' is not a date"):
        require_served(kinds.VAULT.token)


def test_a_person_gets_no_role_as_a_service_principal():
    with pytest.raises(ApiError, match="UnmatchedPrincipalType"):
        check_principal_type({"principalId": kinds.USER, "principalType": "ServicePrincipal"})


def test_lag_hides_a_new_identity_and_keeps_a_deleted_link(monkeypatch):
    monkeypatch.setenv("BATCHYARD_LOCAL_LAG", "true")
    lag = Lag()
    lag.created(kinds.IDENTITY, "/identities/nodes")
    lag.deleted(kinds.ZONE_LINK, "/zones/batch/virtualNetworkLinks/link")
    with pytest.raises(ApiError, match="ResourceNotFound"):
        lag.check_lookup("/identities/nodes")
    with pytest.raises(ApiError, match="CannotDeleteResource"):
        lag.check_delete("/zones/batch")
