"""Make resources that no stack owns, as somebody else in the subscription would have."""

from collections.abc import Callable

from ..wire import Json, invalid_value
from . import kinds
from .registry import Registry

_GROUP = "existing"
_STORAGE = {"accountName": "existing", "kind": "StorageV2", "sku": {"name": "Standard_LRS"}}
_VAULT = {
    "tenantId": kinds.TENANT,
    "sku": {"family": "A", "name": "standard"},
    "enableRbacAuthorization": True,
}


def provide(registry: Registry, put: Callable[[str, str, Json, bool], Json], request: Json) -> Json:
    """Make what a stack expects to exist already, and return the values for its stack file.

    Calling it again changes nothing but the quota or a secret's value.
    """
    name, location = request["name"], request.get("location") or "westus2"

    def make(resource_kind: kinds.Kind, **inputs: object) -> str:
        located = {"location": location} if resource_kind.located else {}
        return put(resource_kind.token, "", {"resourceGroupName": _GROUP, **located, **inputs}, False)["id"]

    if request["kind"] == "resource-group":
        return {"id": make(kinds.RESOURCE_GROUP, resourceGroupName=name)}
    make(kinds.RESOURCE_GROUP)
    match request["kind"]:
        case "batch-account":
            account = registry.get(make(kinds.BATCH_ACCOUNT, accountName=name))
            assert account is not None
            account.generated.update({key: request.get(key) for key in ("cores", "family", "pools")})
            registry.save(account)
            return {"id": account.id}
        case "blob" | "share" as service:
            kind, account_id = (
                kinds.BLOB_CONTAINER if service == "blob" else kinds.FILE_SHARE,
                make(kinds.STORAGE_ACCOUNT, **_STORAGE),
            )
            make(kind, accountName=_STORAGE["accountName"], **{kind.name_input: name})
            folder = (
                registry.storage_root
                / _STORAGE["accountName"]
                / ("blob" if service == "blob" else "file")
                / name
            )
            return {"id": account_id, "folder": str(folder)}
        case "registry":
            return {
                "id": make(kinds.REGISTRY, registryName=name, sku={"name": "Basic"}),
                "server": f"{name.lower()}.azurecr.invalid",
            }
        case "subnet":
            make(kinds.NETWORK, virtualNetworkName=name, addressSpace={"addressPrefixes": ["10.99.0.0/16"]})
            gateway = {"id": make(kinds.NAT_GATEWAY, natGatewayName=name)}
            settings = {"natGateway": gateway, "serviceEndpoints": [{"service": "Microsoft.Storage"}]}
            return {
                "id": make(
                    kinds.SUBNET,
                    virtualNetworkName=name,
                    subnetName="nodes",
                    addressPrefix="10.99.0.0/20",
                    **settings,
                )
            }
        case "secret":
            vault_id = make(kinds.VAULT, vaultName=_GROUP, properties=_VAULT)
            make(
                kinds.SECRET,
                vaultName=_GROUP,
                secretName=name,
                properties={"value": request.get("value") or "rehearsal"},
            )
            return {"id": vault_id, "url": f"https://{_GROUP}.vault.azure.net/secrets/{name}"}
    raise invalid_value("kind", f"the local cloud cannot provide a {request['kind']}")
