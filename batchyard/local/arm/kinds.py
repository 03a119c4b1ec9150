"""The resource types that the local cloud serves. The provider and the server both read this table."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from ..wire import Json

SUBSCRIPTION = "10ca1000-0000-4000-8000-000000000001"
TENANT = "10ca1000-0000-4000-8000-000000000002"
USER = "10ca1000-0000-4000-8000-000000000003"
AZURE_CLI = "04b07795-8ddb-461a-bbee-02f9e1bf7b46"
ROOT = f"/subscriptions/{SUBSCRIPTION}"
GUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


@dataclass(frozen=True)
class NameRule:
    pattern: str
    description: str


@dataclass(frozen=True)
class Kind:
    token: str  # Pulumi's name for the type.
    arm_type: str
    api_version: str
    parent: str  # The parent's id, as a template over the inputs.
    segment: str  # What lies between the parent's id and the name.
    name_input: str
    name_rule: NameRule
    # How azure-native makes up a name: the Pulumi name, that with a random suffix, or a GUID.
    auto_name: Literal["copy", "suffix", "guid"] = "suffix"
    located: bool = False
    name_taken: str | None = None  # The error code, if a name is unique across resource groups.
    fixed: tuple[str, ...] = ()  # Further inputs that cannot be changed in place.
    written_by_azure: tuple[str, ...] = ()  # Inputs that Azure sets when another resource names this one.

    @property
    def address_inputs(self) -> tuple[str, ...]:
        """The inputs that make up the id."""
        return (*re.findall(r"\{(\w+)\}", self.parent), self.name_input)

    @property
    def replacing_inputs(self) -> tuple[str, ...]:
        return (*self.address_inputs, *self.fixed, "location")

    def parent_id(self, inputs: Json) -> str:
        return "/" + self.parent.format_map(inputs).strip("/")

    def resource_id(self, inputs: Json) -> str:
        return f"{self.parent_id(inputs)}/{self.segment}/{inputs[self.name_input]}"

    def name_problem(self, name: str) -> str | None:
        if re.fullmatch(self.name_rule.pattern, name):
            return None
        return f"{name!r} is not a valid {self.name_input}: use {self.name_rule.description}"


_GROUP = ROOT + "/resourceGroups/{resourceGroupName}"
_STORAGE = _GROUP + "/providers/Microsoft.Storage/storageAccounts/{accountName}"
_ACCOUNT_NAME = NameRule(r"[a-z0-9]{3,24}", "3 to 24 lower-case letters and digits")
_FOLDER_NAME = NameRule(
    r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*",
    "3 to 63 lower-case letters and digits, with single hyphens between",
)

RESOURCE_GROUP = Kind(
    token="azure-native:resources:ResourceGroup",
    arm_type="Microsoft.Resources/resourceGroups",
    api_version="2024-03-01",
    parent=ROOT,
    segment="resourceGroups",
    name_input="resourceGroupName",
    name_rule=NameRule(r"[-\w.()]{0,89}[-\w()]", "up to 90 letters, digits and -_.() not ending in a dot"),
    located=True,
)
STORAGE_ACCOUNT = Kind(
    token="azure-native:storage:StorageAccount",
    arm_type="Microsoft.Storage/storageAccounts",
    api_version="2024-01-01",
    parent=_GROUP,
    segment="providers/Microsoft.Storage/storageAccounts",
    name_input="accountName",
    name_rule=_ACCOUNT_NAME,
    located=True,
    name_taken="StorageAccountAlreadyTaken",
    fixed=("isHnsEnabled", "enableNfsV3"),
)
FILE_SHARE = Kind(
    token="azure-native:storage:FileShare",
    arm_type="Microsoft.Storage/storageAccounts/fileServices/shares",
    api_version="2024-01-01",
    parent=_STORAGE,
    segment="fileServices/default/shares",
    name_input="shareName",
    name_rule=_FOLDER_NAME,
    auto_name="copy",
    fixed=("enabledProtocols",),
)
BLOB_CONTAINER = Kind(
    token="azure-native:storage:BlobContainer",
    arm_type="Microsoft.Storage/storageAccounts/blobServices/containers",
    api_version="2024-01-01",
    parent=_STORAGE,
    segment="blobServices/default/containers",
    name_input="containerName",
    name_rule=_FOLDER_NAME,
    auto_name="copy",
)
IDENTITY = Kind(
    token="azure-native:managedidentity:UserAssignedIdentity",
    arm_type="Microsoft.ManagedIdentity/userAssignedIdentities",
    api_version="2023-01-31",
    parent=_GROUP,
    segment="providers/Microsoft.ManagedIdentity/userAssignedIdentities",
    name_input="resourceName",
    name_rule=NameRule(r"[A-Za-z0-9][-A-Za-z0-9_]{2,127}", "3 to 128 letters, digits, - and _"),
    located=True,
)
ROLE_ASSIGNMENT = Kind(
    token="azure-native:authorization:RoleAssignment",
    arm_type="Microsoft.Authorization/roleAssignments",
    api_version="2022-04-01",
    parent="{scope}",
    segment="providers/Microsoft.Authorization/roleAssignments",
    name_input="roleAssignmentName",
    name_rule=NameRule(GUID, "a GUID"),
    auto_name="guid",
    fixed=("principalId", "roleDefinitionId"),
)
BATCH_ACCOUNT = Kind(
    token="azure-native:batch:BatchAccount",
    arm_type="Microsoft.Batch/batchAccounts",
    api_version="2024-07-01",
    parent=_GROUP,
    segment="providers/Microsoft.Batch/batchAccounts",
    name_input="accountName",
    name_rule=_ACCOUNT_NAME,
    located=True,
    name_taken="AccountAlreadyExists",
)
POOL = Kind(
    token="azure-native:batch:Pool",
    arm_type="Microsoft.Batch/batchAccounts/pools",
    api_version="2024-07-01",
    parent=_GROUP + "/providers/Microsoft.Batch/batchAccounts/{accountName}",
    segment="pools",
    name_input="poolName",
    name_rule=NameRule(r"[-A-Za-z0-9_]{1,64}", "up to 64 letters, digits, - and _"),
    auto_name="copy",
)

_NETWORK_NAME = NameRule(r"[A-Za-z0-9]([-\w.]{0,62}\w)?", "up to 64 letters, digits and -_.")
_DEFAULT = NameRule("default", "the name default")


def _in_group(
    token: str, arm_type: str, version: str, name_input: str, rule: NameRule = _NETWORK_NAME
) -> Kind:
    return Kind(
        f"azure-native:{token}",
        arm_type,
        version,
        _GROUP,
        f"providers/{arm_type}",
        name_input,
        rule,
        located=True,
    )


def _under(parent: Kind, token: str, segment: str, name_input: str, rule: NameRule = _NETWORK_NAME) -> Kind:
    parent_id = f"{parent.parent}/{parent.segment}/{{{parent.name_input}}}"
    arm_type = f"{parent.arm_type}/{segment}"
    return Kind(
        f"azure-native:{token}", arm_type, parent.api_version, parent_id, segment, name_input, rule, "copy"
    )


BLOB_SERVICE = _under(
    STORAGE_ACCOUNT, "storage:BlobServiceProperties", "blobServices", "blobServicesName", _DEFAULT
)
FILE_SERVICE = _under(
    STORAGE_ACCOUNT, "storage:FileServiceProperties", "fileServices", "fileServicesName", _DEFAULT
)
NETWORK = _in_group(
    "network:VirtualNetwork", "Microsoft.Network/virtualNetworks", "2024-05-01", "virtualNetworkName"
)
SUBNET = _under(NETWORK, "network:Subnet", "subnets", "subnetName")
PUBLIC_IP = replace(
    _in_group(
        "network:PublicIPAddress", "Microsoft.Network/publicIPAddresses", "2024-05-01", "publicIpAddressName"
    ),
    written_by_azure=("natGateway",),
)
NAT_GATEWAY = _in_group("network:NatGateway", "Microsoft.Network/natGateways", "2024-05-01", "natGatewayName")
ENDPOINT = _in_group(
    "network:PrivateEndpoint", "Microsoft.Network/privateEndpoints", "2024-05-01", "privateEndpointName"
)
ZONE_GROUP = _under(
    ENDPOINT, "network:PrivateDnsZoneGroup", "privateDnsZoneGroups", "privateDnsZoneGroupName"
)
ZONE = _in_group(
    "privatedns:PrivateZone", "Microsoft.Network/privateDnsZones", "2024-06-01", "privateZoneName"
)
ZONE_LINK = _under(ZONE, "privatedns:VirtualNetworkLink", "virtualNetworkLinks", "virtualNetworkLinkName")
_VAULT_NAME = NameRule(r"(?=.{3,24}$)[A-Za-z](-?[A-Za-z0-9])+", "3 to 24 letters, digits and single hyphens")
VAULT = replace(
    _in_group("keyvault:Vault", "Microsoft.KeyVault/vaults", "2024-11-01", "vaultName", _VAULT_NAME),
    name_taken="VaultAlreadyExists",
)
SECRET = _under(
    VAULT,
    "keyvault:Secret",
    "secrets",
    "secretName",
    NameRule(r"[-A-Za-z0-9]{1,127}", "up to 127 letters, digits and -"),
)
REGISTRY = replace(
    _in_group(
        "containerregistry:Registry",
        "Microsoft.ContainerRegistry/registries",
        "2023-07-01",
        "registryName",
        NameRule(r"[A-Za-z0-9]{5,50}", "5 to 50 letters and digits"),
    ),
    name_taken="AlreadyInUse",
)
BUDGET = Kind(
    token="azure-native:consumption:Budget",
    arm_type="Microsoft.Consumption/budgets",
    api_version="2024-08-01",
    parent="{scope}",
    segment="providers/Microsoft.Consumption/budgets",
    name_input="budgetName",
    name_rule=NameRule(r"[-\w]{1,63}", "up to 63 letters, digits, - and _"),
)

KINDS = {kind.token: kind for kind in list(globals().values()) if isinstance(kind, Kind)}


def region(location: str) -> str:
    """`West Europe` and `westeurope` are the same place."""
    return location.replace(" ", "").lower()
