"""One private stack with a secret, against an Azure that lags, is used from Cloud Shell, and retires a version."""

import json

from teams.helpers import in_cloud

CLOUD_SHELL = "b677c290-cf4b-4a8e-a60e-91ba650a4abe"
# Declares the vault and its secrets as the first release did, with azure-native's own classes.
FIRST_RELEASE = """
import pulumi
from batchyard.components import key_vault
from pulumi_azure_native import keyvault

def vault(prefix, *, resource_group, location, tenant, tags, waits, opts):
    properties = keyvault.VaultPropertiesArgs(
        tenant_id=tenant,
        sku=keyvault.SkuArgs(family="A", name=keyvault.SkuName.STANDARD),
        enable_rbac_authorization=True,
        soft_delete_retention_in_days=7,
    )
    return keyvault.Vault(
        prefix, opts, resource_group_name=resource_group, location=location, properties=properties, tags=tags
    )

def secret(name, *, vault, resource_group, secret_name, value, tags, opts):
    return keyvault.Secret(
        name,
        pulumi.ResourceOptions(parent=opts.parent, deleted_with=vault),
        secret_name=secret_name,
        vault_name=vault.name,
        resource_group_name=resource_group,
        properties=keyvault.SecretPropertiesArgs(value=pulumi.Output.secret(value)),
        tags=tags,
    )

key_vault.Vault, key_vault.Secret = vault, secret
"""


def test_a_deployed_secret_outlives_the_version_that_made_it(site):
    site.env |= {
        "BATCHYARD_LOCAL_DATE": "2027-02-26",
        "BATCHYARD_LOCAL_LAG": "true",
        "BATCHYARD_LOCAL_CLIENT_ID": CLOUD_SHELL,
    }
    program = site.root / "__main__.py"
    current = program.read_text()
    program.write_text(FIRST_RELEASE + current)
    site.job("use", {"command": 'echo "$TOKEN" | tr a-z A-Z', "secrets": ["TOKEN"]})
    site.configure(network={"public_ips": False})
    site.pulumi("config", "set", "--secret", "--path", "batchyard:secrets.TOKEN", input="kept-value")
    output = site.up("--debug")
    assert "getClientToken" in output
    assert ".unsigned" not in output  # the end of the local user's token
    roles = in_cloud(site, ":RoleAssignment").values()
    assert sorted(role["principalType"] for role in roles) == ["ServicePrincipal", *["User"] * 4]
    before, runs = in_cloud(site), site.run_ids()

    site.env["BATCHYARD_LOCAL_DATE"] = "2027-02-27"
    assert "2024-11-01 of Microsoft.KeyVault/vaults was retired" in site.refused(
        "refresh", "--yes", "--skip-preview"
    )
    program.write_text(current)
    assert "Run `pulumi up` once more" in site.up()
    assert "once more" not in site.up()
    assert (in_cloud(site), site.run_ids()) == (before, runs)
    assert (
        site.finish("again", {"command": 'echo "$TOKEN" | tr a-z A-Z', "secrets": ["TOKEN"]}).logs()
        == "KEPT-VALUE\n"
    )

    site.pulumi("refresh", "--yes", "--skip-preview")
    site.pulumi("preview", "--expect-no-changes")
    state = json.dumps(site.state())
    assert [
        text for text in ("kept-value", ".unsigned", "keyvault:Vault", "keyvault:Secret") if text in state
    ] == []
    site.pulumi("destroy", "--yes", "--skip-preview")
    assert in_cloud(site) == {}
