"""The rules of networks, gateways, private endpoints and private DNS. No packet passes through them."""

from ipaddress import IPv4Network

from ..wire import ApiError, Json, invalid_value
from . import kinds
from .behaviour import Behaviour
from .registry import Resource

_SERVICES = {kinds.BATCH_ACCOUNT: ("batchAccount", "nodeManagement"), kinds.STORAGE_ACCOUNT: ("blob", "file")}


class _Part(Behaviour):
    def check_delete(self, resource: Resource) -> None:
        # A storage rule or a DNS link may outlive what it names.
        loose = (kinds.STORAGE_ACCOUNT, kinds.ZONE_LINK, kinds.ROLE_ASSIGNMENT)
        for user in self.registry.users_of(resource):
            if user.kind not in loose:
                raise ApiError(400, "InUseResourceCannotBeDeleted", f"{resource.id} is in use by {user.id}.")

    def referenced(self, resource_id: str | None, *allowed: kinds.Kind) -> Resource:
        found = self.registry.get(resource_id or "")
        if found is None or found.kind not in allowed:
            raise ApiError(400, "InvalidResourceReference", f"The resource {resource_id} was not found.")
        return found


class _Network(_Part):
    def check(self, resource: Resource, old: Resource | None) -> None:
        if not _ranges(resource):
            raise invalid_value("addressSpace", "a network needs an address range")


class _Subnet(_Part):
    def check(self, resource: Resource, old: Resource | None) -> None:
        network = self.referenced(resource.kind.parent_id(resource.inputs), kinds.NETWORK)
        own = _range(resource.inputs.get("addressPrefix", ""))
        if own.prefixlen > 29 or not any(own.subnet_of(space) for space in _ranges(network)):
            raise ApiError(400, "NetcfgSubnetRangeOutsideVnet", f"{own} is not a subnet of {network.name}.")
        if old and old.inputs["addressPrefix"] != str(own) and self.registry.users_of(old):
            raise ApiError(400, "InUseSubnetCannotBeUpdated", f"The subnet {old.name} is in use.")
        if gateway := resource.inputs.get("natGateway"):
            users = self.registry.users_of(self.referenced(gateway.get("id"), kinds.NAT_GATEWAY))
            if any(not user.id.startswith(f"{network.id}/") for user in users):
                raise invalid_value("natGateway", "a gateway serves one virtual network")


class _Address(_Part):
    def outputs(self, resource: Resource) -> Json:
        gateways = [user for user in self.registry.users_of(resource) if user.kind is kinds.NAT_GATEWAY]
        return {"natGateway": {"id": gateways[0].id}} if gateways else {}


class _Gateway(_Part):
    def check(self, resource: Resource, old: Resource | None) -> None:
        for entry in resource.inputs.get("publicIpAddresses", []):
            address = self.referenced(entry.get("id"), kinds.PUBLIC_IP).inputs
            if (address.get("sku", {}).get("name"), address.get("publicIPAllocationMethod")) != (
                "Standard",
                "Static",
            ):
                raise invalid_value("publicIpAddresses", "a gateway takes static Standard addresses")


class _Endpoint(Behaviour):
    def check(self, resource: Resource, old: Resource | None) -> None:
        inputs, part = resource.inputs, _Part(self.registry, self.batch)
        part.referenced(inputs.get("subnet", {}).get("id"), kinds.SUBNET)
        if len(connections := inputs.get("privateLinkServiceConnections", [])) != 1:
            raise invalid_value("privateLinkServiceConnections", "an endpoint has exactly one")
        target = part.referenced(connections[0].get("privateLinkServiceId"), *_SERVICES)
        if connections[0].get("groupIds") not in ([service] for service in _SERVICES[target.kind]):
            raise invalid_value("groupIds", f"give one of {', '.join(_SERVICES[target.kind])}")
        if old and any(old.inputs[key] != inputs[key] for key in ("subnet", "privateLinkServiceConnections")):
            raise ApiError(
                400, "CannotChangePrivateLinkConnection", "An endpoint's subnet and target are fixed."
            )


class _ZoneGroup(_Part):
    def check(self, resource: Resource, old: Resource | None) -> None:
        for config in resource.inputs.get("privateDnsZoneConfigs", []):
            self.referenced(config.get("privateDnsZoneId"), kinds.ZONE)


class _Zone(_Part):
    def check(self, resource: Resource, old: Resource | None) -> None:
        _require_global(resource)

    def check_delete(self, resource: Resource) -> None:
        if self.registry.under(resource):
            raise ApiError(409, "CannotDeleteResource", f"The zone {resource.name} still has links.")


class _ZoneLink(_Part):
    def check(self, resource: Resource, old: Resource | None) -> None:
        _require_global(resource)
        network = self.referenced(resource.inputs.get("virtualNetwork", {}).get("id"), kinds.NETWORK)
        zone = resource.inputs["privateZoneName"]
        for user in self.registry.users_of(network):
            if (
                user.id != resource.id
                and user.kind is kinds.ZONE_LINK
                and user.inputs["privateZoneName"] == zone
            ):
                raise ApiError(409, "Conflict", f"{network.name} is already linked to a zone called {zone}.")


def _require_global(resource: Resource) -> None:
    if resource.inputs.get("location", "").lower() != "global":
        raise ApiError(400, "LocationNotAvailableForResourceType", "Private DNS has the location global.")


def _ranges(network: Resource) -> list[IPv4Network]:
    return [_range(text) for text in network.inputs.get("addressSpace", {}).get("addressPrefixes", [])]


def _range(text: str) -> IPv4Network:
    try:
        return IPv4Network(text)
    except ValueError as error:
        raise ApiError(400, "InvalidAddressPrefixFormat", f"{error}.") from None


NETWORK_BEHAVIOURS: dict[kinds.Kind, type[Behaviour]] = {
    kinds.NETWORK: _Network,
    kinds.SUBNET: _Subnet,
    kinds.PUBLIC_IP: _Address,
    kinds.NAT_GATEWAY: _Gateway,
    kinds.ENDPOINT: _Endpoint,
    kinds.ZONE_GROUP: _ZoneGroup,
    kinds.ZONE: _Zone,
    kinds.ZONE_LINK: _ZoneLink,
}
