"""A Batch pool with its mounts, start task and scaling."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

import pulumi
from pulumi_azure_native import batch

from batchyard.plan import autoscale
from batchyard.plan.pool import Registry, mount_version, pool_id, pool_version, start_command
from batchyard.spec.stack import RUNS_SHARE, PoolSpec
from batchyard.spec.stack_checks import MAX_SSH_NODES

from .batch_account import BatchAccount
from .mounts import mounts_of
from .storage import Storage

if TYPE_CHECKING:
    from .network import Network

_LINKED, _UNLINKED = batch.InterNodeCommunicationState.ENABLED, batch.InterNodeCommunicationState.DISABLED


class Pool(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        *,
        key: str,
        spec: PoolSpec,
        prefix: str,
        account: BatchAccount,
        storage: Storage,
        identity_id: pulumi.Input[str] | None = None,
        network: "Network | None" = None,
        registry: pulumi.Input[str] | None = None,
        client_id: pulumi.Input[str] | None = None,
        expires: pulumi.Input[datetime] | None = None,
        shared_account: str | None = None,
        force_start_task: bool = False,
        tags: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """`key` is what jobs call the pool. `force_start_task` runs `start_task` even on the local cloud.

        `registry` is a login server from which the identity, whose `client_id` it needs, may prefetch.
        `shared_account` is the Batch account's id when it is not the stack's own.
        """
        super().__init__("batchyard:index:Pool", name, None, opts)
        version = pool_version(
            spec,
            {volume: mount_version(storage.volumes[volume]) for volume in spec.mounts},
            network=network and [network.spec.subnet_or_range, network.spec.public_ips],
            account=shared_account,
        )
        self.spec = spec
        self.pool_id = pool_id(prefix, key, version)
        needed = [storage.resources[key] for key in (RUNS_SHARE, *spec.mounts) if key in storage.resources]
        command: pulumi.Input[str] = start_command(spec)
        if spec.prefetch and registry is not None and client_id is not None:
            command = pulumi.Output.all(registry, client_id).apply(
                lambda ids: start_command(spec, Registry(*ids))
            )
        # The Pulumi name includes the version, so the new pool is created before the old is deleted. Under a
        # fixed name, azure-native would delete the old one first.
        self.pool = batch.Pool(
            f"{name}-{version}",
            pool_name=self.pool_id,
            account_name=account.account_name,
            resource_group_name=account.resource_group,
            vm_size=spec.vm_size,
            deployment_configuration=_machines(spec),
            scale_settings=_scale(spec, expires),
            network_configuration=_network(spec, network),
            mount_configuration=mounts_of(spec, storage, identity_id),
            start_task=_start_task(command, force_start_task),
            identity=_identity(identity_id),
            task_slots_per_node=spec.slots,
            inter_node_communication=_LINKED if spec.multi_node else _UNLINKED,
            # Fill one node before the next. That leaves whole nodes idle, and autoscale can remove them.
            task_scheduling_policy=batch.TaskSchedulingPolicyArgs(
                node_fill_type=batch.ComputeNodeFillType.PACK
            ),
            target_node_communication_mode=batch.NodeCommunicationMode.SIMPLIFIED,
            tags=tags,
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=[*needed, *(network.ready if network else ())]
            ),
        )
        self.register_outputs({"pool_id": self.pool_id})


def _machines(spec: PoolSpec) -> batch.DeploymentConfigurationArgs:
    image = spec.os_image
    reference = batch.ImageReferenceArgs(id=image.gallery)
    if not image.gallery:
        reference = batch.ImageReferenceArgs(
            publisher=image.publisher, offer=image.offer, sku=image.sku, version=image.version
        )
    return batch.DeploymentConfigurationArgs(
        virtual_machine_configuration=batch.VirtualMachineConfigurationArgs(
            image_reference=reference,
            node_agent_sku_id=image.node_agent,
            os_disk=batch.OSDiskArgs(disk_size_gb=spec.disk_gb),
        )
    )


def _scale(spec: PoolSpec, expires: pulumi.Input[datetime] | None) -> batch.ScaleSettingsArgs:
    """The pool's scale settings. An expiring pool has a formula even at a fixed size, since that can read the clock."""
    if expires is not None or not autoscale.is_fixed(spec):
        formula = pulumi.Output.all(expires).apply(lambda values: autoscale.formula(spec, values[0]))
        return batch.ScaleSettingsArgs(
            auto_scale=batch.AutoScaleSettingsArgs(
                formula=formula, evaluation_interval=autoscale.EVALUATION_INTERVAL
            )
        )
    return batch.ScaleSettingsArgs(
        fixed_scale=batch.FixedScaleSettingsArgs(
            target_dedicated_nodes=0 if spec.spot else spec.max_nodes,
            target_low_priority_nodes=spec.max_nodes if spec.spot else 0,
            node_deallocation_option=batch.ComputeNodeDeallocationOption.TASK_COMPLETION,
            resize_timeout="PT15M",
        )
    )


def _network(spec: PoolSpec, network: "Network | None") -> batch.NetworkConfigurationArgs | None:
    if network is None and spec.ssh is None:
        return None
    private = batch.PublicIPAddressConfigurationArgs(
        provision=batch.IPAddressProvisioningType.NO_PUBLIC_IP_ADDRESSES
    )
    return batch.NetworkConfigurationArgs(
        subnet_id=network.subnet_id if network else None,
        public_ip_address_configuration=private if network and not network.spec.public_ips else None,
        endpoint_configuration=_ssh_ports(spec.ssh.allow) if spec.ssh else None,
    )


def _ssh_ports(allow: list[str]) -> batch.PoolEndpointConfigurationArgs:
    """Map a port of the pool's public address to each node's SSH. The last rule denies all sources not listed."""
    access = batch.NetworkSecurityGroupRuleAccess
    rules = [*((access.ALLOW, source) for source in allow), (access.DENY, "*")]
    ports = batch.InboundNatPoolArgs(
        name="ssh",
        protocol=batch.InboundEndpointProtocol.TCP,
        backend_port=22,
        frontend_port_range_start=15000,
        frontend_port_range_end=15000 + MAX_SSH_NODES - 1,
        network_security_group_rules=[
            batch.NetworkSecurityGroupRuleArgs(
                priority=150 + index, access=verdict, source_address_prefix=source
            )
            for index, (verdict, source) in enumerate(rules)
        ],
    )
    return batch.PoolEndpointConfigurationArgs(inbound_nat_pools=[ports])


def _start_task(command: pulumi.Input[str], force: bool) -> batch.StartTaskArgs:
    admin = batch.AutoUserSpecificationArgs(
        scope=batch.AutoUserScope.POOL, elevation_level=batch.ElevationLevel.ADMIN
    )
    forced = [batch.EnvironmentSettingArgs(name="BATCHYARD_NODE_START_TASK", value="run")]
    return batch.StartTaskArgs(
        command_line=command,
        user_identity=batch.UserIdentityArgs(auto_user=admin),
        environment_settings=forced if force else None,
        max_task_retry_count=2,
        wait_for_success=True,
    )


def _identity(identity_id: pulumi.Input[str] | None) -> batch.BatchPoolIdentityArgs | None:
    if identity_id is None:
        return None
    return batch.BatchPoolIdentityArgs(
        type=batch.PoolIdentityType.USER_ASSIGNED, user_assigned_identities=[identity_id]
    )
