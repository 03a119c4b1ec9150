"""Log a container runtime in to an Azure Container Registry."""

import subprocess
from urllib.parse import urlencode
from urllib.request import Request

from .errors import Ended
from .identity import address_of, ask, token_for

# What a registry takes as the user's name when the password is a token.
_TOKEN_USER = "00000000-0000-0000-0000-000000000000"


def log_in(runtime: str, server: str, client_id: str, env: dict[str, str]) -> None:
    """The login lasts three hours, and is kept wherever `env` tells the runtime to keep it."""
    token = token_for("https://management.azure.com/", client_id)
    form = urlencode({"grant_type": "access_token", "service": server, "access_token": token})
    request = Request(address_of(f"https://{server}/oauth2/exchange"), data=form.encode())
    password = ask(request, f"the registry {server} refuses the pool's identity", (401, 403))["refresh_token"]
    command = [runtime, "login", "--username", _TOKEN_USER, "--password-stdin", server]
    try:
        done = subprocess.run(command, input=password, env=env, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Ended(f"cannot log in to {server}: {error}") from None
    if done.returncode != 0:
        last_line = done.stderr.replace(password, "***").strip().rpartition("\n")[2]
        raise Ended(f"cannot log in to {server}: {last_line}")
