"""The nodes' subnet, NAT gateway and private endpoints. It is slow to import, so is loaded only when needed."""

from collections.abc import Mapping
from ipaddress import IPv4Network

import pulumi
from pulumi_azure_native import network, privatedns

from batchyard.plan.names import digest
from batchyard.spec.stack_parts import NetworkSpec

_ZONES = {
    "nodeManagement": "privatelink.batch.azure.com",
    "blob": "privatelink.blob.core.windows.net",
    "file": "privatelink.file.core.windows.net",
}


class Network(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        *,
        spec: NetworkSpec,
        resource_group: pulumi.Input[str],
        location: pulumi.Input[str],
        prefix: str,
        own_group: bool = False,
        tags: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """`prefix` starts the Azure name of each resource. `own_group` says that `destroy` deletes the group."""
        super().__init__("batchyard:index:Network", name, None, opts)
        self.spec = spec
        # Azure refuses to delete a DNS zone for a while after its last link has gone, so `destroy` leaves zones to
        # the group's deletion. They name the stack, because the group's URN changes when an environment is
        # renamed, and older Pulumi CLIs then corrupt the state: https://github.com/pulumi/pulumi/issues/17614
        self._zones_go_with = pulumi.runtime.get_root_resource() if own_group else None
        self._name, self._prefix, self._group, self._location, self._tags = (
            name,
            prefix,
            resource_group,
            location,
            tags,
        )
        self.ready: list[pulumi.Resource] = []
        """What must exist before a node starts."""
        self.subnet_id: pulumi.Input[str]
        if spec.subnet:
            self.subnet_id, self._network_id = spec.subnet, spec.subnet.rpartition("/subnets/")[0]
        else:
            self._add_network(IPv4Network(spec.subnet_or_range))
        self.register_outputs({"subnet_id": self.subnet_id})

    def connect(self, service: str, resource_id: pulumi.Input[str], suffix: str = "") -> None:
        """Give `nodeManagement` of a Batch account, or `blob` or `file` of a storage account, a private address."""
        label = f"{service.lower()}{suffix}"
        endpoint = network.PrivateEndpoint(
            f"{self._name}-{label}",
            private_endpoint_name=f"{self._prefix}-{label}",
            resource_group_name=self._group,
            location=self._location,
            subnet=network.SubnetArgs(id=self.subnet_id),
            private_link_service_connections=[
                network.PrivateLinkServiceConnectionArgs(
                    name=service, private_link_service_id=resource_id, group_ids=[service]
                )
            ],
            tags=self._tags,
            opts=self._child(),
        )
        records = network.PrivateDnsZoneGroup(
            f"{self._name}-{label}",
            private_dns_zone_group_name="default",
            private_endpoint_name=endpoint.name,
            resource_group_name=self._group,
            private_dns_zone_configs=[
                network.PrivateDnsZoneConfigArgs(name=service, private_dns_zone_id=self._zone(service))
            ],
            opts=self._child(),
        )
        self.ready.append(records)

    def _add_network(self, space: IPv4Network) -> None:
        # Azure cannot change a subnet that has nodes. A hash of the address range in the names lets Pulumi
        # create the new network before it deletes the old.
        version = digest(str(space), 6)
        name, azure_name = f"{self._name}-{version}", f"{self._prefix}-{version}"
        own = network.VirtualNetwork(
            name,
            virtual_network_name=azure_name,
            resource_group_name=self._group,
            location=self._location,
            address_space=network.AddressSpaceArgs(address_prefixes=[str(space)]),
            tags=self._tags,
            opts=self._child(),
        )
        gateway = None if self.spec.public_ips else self._add_gateway(name, azure_name)
        subnet = network.Subnet(
            name,
            subnet_name="nodes",
            virtual_network_name=own.name,
            resource_group_name=self._group,
            address_prefix=str(list(space.subnets())[1]),
            nat_gateway=network.SubResourceArgs(id=gateway.id) if gateway else None,
            # The service endpoint lets storage's firewall recognise the subnet. It also keeps data off the NAT
            # gateway, which bills by the byte.
            service_endpoints=[network.ServiceEndpointPropertiesFormatArgs(service="Microsoft.Storage")],
            opts=self._child(),
        )
        self.subnet_id, self._network_id = subnet.id, own.id

    def _add_gateway(self, name: str, azure_name: str) -> network.NatGateway:
        """Add a NAT gateway. Nodes without a public address need it to install mount clients and pull images."""
        address = network.PublicIPAddress(
            name,
            public_ip_address_name=azure_name,
            resource_group_name=self._group,
            location=self._location,
            sku=network.PublicIPAddressSkuArgs(name=network.PublicIPAddressSkuName.STANDARD),
            public_ip_allocation_method=network.IPAllocationMethod.STATIC,
            tags=self._tags,
            # Azure writes the gateway onto its address, and a refresh would report that as a difference.
            opts=pulumi.ResourceOptions(parent=self, ignore_changes=["natGateway"]),
        )
        return network.NatGateway(
            name,
            nat_gateway_name=azure_name,
            resource_group_name=self._group,
            location=self._location,
            sku=network.NatGatewaySkuArgs(name=network.NatGatewaySkuName.STANDARD),
            public_ip_addresses=[network.SubResourceArgs(id=address.id)],
            tags=self._tags,
            opts=self._child(),
        )

    def _zone(self, service: str) -> pulumi.Input[str]:
        if self.spec.dns_zones:
            return f"{self.spec.dns_zones}/providers/Microsoft.Network/privateDnsZones/{_ZONES[service]}"
        zone = privatedns.PrivateZone(
            f"{self._name}-{service.lower()}",
            private_zone_name=_ZONES[service],
            resource_group_name=self._group,
            location="global",
            tags=self._tags,
            opts=pulumi.ResourceOptions(parent=self, deleted_with=self._zones_go_with),
        )
        link = privatedns.VirtualNetworkLink(
            f"{self._name}-{service.lower()}",
            virtual_network_link_name=self._prefix,
            private_zone_name=zone.name,
            resource_group_name=self._group,
            location="global",
            virtual_network=privatedns.SubResourceArgs(id=self._network_id),
            registration_enabled=False,
            # Fall back to public DNS. Otherwise nodes could not resolve accounts whose private endpoints are in
            # another network.
            resolution_policy=privatedns.ResolutionPolicy.NX_DOMAIN_REDIRECT,
            tags=self._tags,
            opts=self._child(),
        )
        self.ready.append(link)
        return zone.id

    def _child(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self)
