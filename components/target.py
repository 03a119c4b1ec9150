"""The one place where a local stack's resources differ from an Azure one's: their provider."""

from collections.abc import Iterable

import pulumi
import pulumi_azure_native

from batchyard.api.project.local_backend import LocalBackend
from batchyard.local.control import PROVIDER_VERSION
from batchyard.spec.project import Project


def wrong_backend(project: Project, target: str) -> str | None:
    """An error message if the Pulumi backend does not suit `target`.

    Under the wrong provider, a deployed stack's real resources would be deleted or forgotten.
    """
    if (target == "local") == LocalBackend(project).is_active():
        return None
    fixed = "A stack's target never changes: to switch, copy the file to a new stack."
    if target == "local":
        return f'is local, but Pulumi is not using the local backend. Run `eval "$(batchyard local env)"`. {fixed}'
    return f'is azure, but Pulumi is using the local backend. Run `eval "$(batchyard local env --unset)"`. {fixed}'


def providers_for(name: str, target: str, old_names: Iterable[str] = ()) -> list[pulumi.ProviderResource]:
    """None for Azure, so that the default provider and its `azure-native:` settings apply."""
    if target == "azure":
        return []
    # Keep the provider's identity when the environment is renamed. A new provider would replace every resource.
    aliases = [pulumi.Alias(name=f"{old}-local") for old in old_names if old != name]
    opts = pulumi.ResourceOptions(version=PROVIDER_VERSION, aliases=aliases)
    return [pulumi_azure_native.Provider(f"{name}-local", opts=opts)]
