"""A storage account's network rules: what Azure refuses in them, and whom they admit."""

from ipaddress import IPv4Network

from ..wire import ApiError, Json, invalid_value
from .pool_network import reaches_privately
from .registry import Registry, Resource

_PRIVATE = [IPv4Network(text) for text in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]


def check_firewall(account: Json, registry: Registry) -> None:
    rules = account.get("networkRuleSet", {})
    for text in (rule["iPAddressOrRange"] for rule in rules.get("ipRules", [])):
        try:
            private = any(IPv4Network(text).overlaps(other) for other in _PRIVATE)
        except ValueError as error:
            raise invalid_value("ipRules", str(error)) from None
        if private or text.endswith(("/31", "/32")):
            raise invalid_value("ipRules", f"{text} is private, or is a range of under four addresses")
    for subnet_id in _subnets(rules):
        subnet = registry.get(subnet_id)
        services = [entry["service"] for entry in subnet.inputs.get("serviceEndpoints", [])] if subnet else []
        if not any(service.startswith("Microsoft.Storage") for service in services):
            message = f"The subnet {subnet_id} has no service endpoint for Microsoft.Storage."
            raise ApiError(400, "NetworkAclsValidationFailure", message)


def admits_client(account: Resource) -> bool:
    """Whether the firewall lets this machine in. It matches any IP rule, and no virtual network rule."""
    rules = _public_rules(account)
    return rules is not None and (rules.get("defaultAction") != "Deny" or bool(rules.get("ipRules")))


def admits_subnet(registry: Registry, account: Resource, service: str, subnet_id: str | None) -> bool:
    if subnet_id and reaches_privately(registry, subnet_id, account.id, service):
        return True
    rules = _public_rules(account)
    return rules is not None and (rules.get("defaultAction") != "Deny" or subnet_id in _subnets(rules))


def _public_rules(account: Resource) -> Json | None:
    closed = account.inputs.get("publicNetworkAccess") == "Disabled"
    return None if closed else account.inputs.get("networkRuleSet", {})


def _subnets(rules: Json) -> list[str]:
    return [rule["virtualNetworkResourceId"].lower() for rule in rules.get("virtualNetworkRules", [])]
