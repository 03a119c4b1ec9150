"""Find sign-in settings in stack config. azure-native reads them there, but job submission cannot."""

import os
from collections.abc import Mapping
from typing import Any

# Settings of azure-native that say who signs in, and the variable that can carry each.
_VARIABLES = {
    "clientId": "ARM_CLIENT_ID",
    "clientSecret": "ARM_CLIENT_SECRET",
    "clientCertificatePath": "ARM_CLIENT_CERTIFICATE_PATH",
    "clientCertificatePassword": "ARM_CLIENT_CERTIFICATE_PASSWORD",
    "useOidc": "ARM_USE_OIDC",
    "oidcToken": "ARM_OIDC_TOKEN",
    "oidcTokenFilePath": "ARM_OIDC_TOKEN_FILE_PATH",
    "oidcRequestUrl": "ARM_OIDC_REQUEST_URL",
    "oidcRequestToken": "ARM_OIDC_REQUEST_TOKEN",
    "useMsi": "ARM_USE_MSI",
    "useDefaultAzureCredential": "ARM_USE_DEFAULT_AZURE_CREDENTIAL",
}


def settings_only_in_config(config: Mapping[str, Any], env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Each sign-in key in the config that the environment does not repeat, with the variable to use instead."""
    return {
        key: variable
        for name, variable in _VARIABLES.items()
        if _differs(name, config.get(key := f"azure-native:{name}"), env.get(variable, ""))
    }


def _differs(name: str, setting: Any, variable: str) -> bool:
    """Whether azure-native, which prefers the setting, would sign in otherwise than by the variable."""
    if setting in (None, ""):
        return False
    if isinstance(setting, Mapping):  # It is encrypted, and cannot be compared.
        return not variable
    if name.startswith("use"):
        return (setting in (True, "true")) != (variable == "true")
    return str(setting).lower() != variable.lower() if name == "clientId" else not variable
