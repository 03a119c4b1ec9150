"""What a pool is called, what it mounts, and what its nodes do when they start."""

import base64
import shlex
from typing import NamedTuple

from batchyard.contract.facts import POOL_FACTS_FILE, PoolFacts
from batchyard.plan.names import canonical_json, digest
from batchyard.spec.stack import RUNS_SHARE, PoolSpec, VolumeSpec

# Mount options for Azure Files. Mounted files belong to root and jobs do not run as root, so noperm is needed
# for chmod and for setting times, as `cp -p` does. nobrl is for SQLite, and mfsymlinks for symbolic links.
# Existing nodes cannot take new options, so a change here must also change `pool_version`.
SHARE_OPTIONS = "-o vers=3.0,dir_mode=0777,file_mode=0777,sec=ntlmssp,noperm,nobrl,mfsymlinks"

# BlobFuse's options for caching. With writeback caching the kernel keeps a replaced blob's old size past every
# timeout, and by default a miss is remembered for two minutes. Direct I/O would cure both, but it breaks mmap.
# These are part of the version of each pool that mounts a blob volume.
BLOB_CACHING = (
    "--disable-writeback-cache=true --attr-timeout=5 --entry-timeout=5 --negative-timeout=0 "
    "--attr-cache-timeout=5"
)

START_LOGS = ".batchyard/start-tasks"

_LIVE_KEYS = {"min_nodes", "max_nodes", "idle", "spot", "price_per_hour"}

_START = """\
logs="$AZ_BATCH_NODE_MOUNTS_DIR/{runs}/{start_logs}/$AZ_BATCH_POOL_ID"
mkdir -p "$logs"
start() {{
  echo "batchyard: node $AZ_BATCH_NODE_ID started at $(date -u +%Y-%m-%dT%H:%M:%SZ)"
  echo {facts} > "$AZ_BATCH_NODE_SHARED_DIR/{facts_file}" || return
{script}{prefetch}}}
# Not through a pipe, which a daemon that it starts would hold open.
start >> "$logs/$AZ_BATCH_NODE_ID.log" 2>&1
code=$?
tail -n 100 "$logs/$AZ_BATCH_NODE_ID.log"
exit $code
"""
# The script that pulls a pool's `prefetch` images. A failed pull is ignored, so that the node stays usable: the
# job that needs the image pulls again, and reports the error.
_PREFETCH = """\
  engine=${{BATCHYARD_NODE_ENGINE:-docker}}
{login}  for image in {images}; do
    "$engine" image inspect "$image" >/dev/null 2>&1 || "$engine" pull --quiet "$image" || continue
    echo "batchyard: $image is on the node"
  done
"""
# The script that logs in to the registry before prefetching. It repeats node/registry.py in brief, because the
# runner only reaches a node with its first task.
_LOGIN = """\
  export DOCKER_CONFIG="$PWD/login" REGISTRY_AUTH_FILE="$PWD/login/config.json"
  mkdir -p -m 700 login
  trap 'rm -rf "$DOCKER_CONFIG"' EXIT
  python3 -I - {server} {client_id} <<'END' |
import json, os, ssl, sys, urllib.parse as parse, urllib.request as web
node = lambda name, default=None: os.environ.get("BATCHYARD_NODE_" + name, default)
tls = web.HTTPSHandler(context=ssl.create_default_context(cafile=node("CA_FILE")))
ask = lambda *args: json.load(web.build_opener(web.ProxyHandler(dict()), tls).open(web.Request(*args), timeout=30))
server, client = sys.argv[1:]
url = node("TOKEN_URL", "http://169.254.169.254/metadata/identity/oauth2/token")
query = "?api-version=2018-02-01&resource=https://management.azure.com/&client_id=" + client
try:
    token = ask(url + query, None, dict(Metadata="true"))["access_token"]
    form = parse.urlencode(dict(grant_type="access_token", service=server, access_token=token))
    print(ask(node("GATEWAY", "https:/") + "/" + server + "/oauth2/exchange", form.encode())["refresh_token"])
except Exception as error:
    sys.exit("batchyard: cannot log in to %s: %s" % (server, error))
END
  "$engine" login --username 00000000-0000-0000-0000-000000000000 --password-stdin {server}
"""
_USER_SCRIPT = """\
own_start_task() {
  if [ "${BATCHYARD_NODE_START_TASK:-run}" = skip ]; then
    echo "batchyard: start_task skipped, as it would change this machine. batchyard:run_start_tasks runs it."
    return
  fi
  # Updates at boot hold apt's lock, and the image's package lists are old.
  if [ -d /etc/apt/apt.conf.d ] && [ -z "${BATCHYARD_NODE_USER:-}" ]; then
    echo 'DPkg::Lock::Timeout "600";' > /etc/apt/apt.conf.d/90batchyard
    if grep -qw -e apt -e apt-get start_task.sh; then
      for _ in 1 2 3 4 5 6; do apt-get update -qq && break; sleep 20; done
    fi
  fi
  # Batch sets a start task no limit, and bills while it hangs.
  limit=$(command -v timeout >/dev/null && echo "timeout 3600")
  DEBIAN_FRONTEND=noninteractive $limit bash -eo pipefail start_task.sh
}
own_start_task || return
"""


class Registry(NamedTuple):
    server: str
    client_id: str
    """Of the identity that may pull from it."""


def mount_version(volume: VolumeSpec) -> str:
    """The settings of a volume that affect how a node mounts it."""
    keys = volume.model_dump(mode="json", exclude_defaults=True, exclude={"type", "size_gb", "seed"})
    return volume.type + (canonical_json(keys) if keys else "")


def pool_version(pool: PoolSpec, volume_types: dict[str, str], **surroundings: object) -> str:
    """A hash of the settings that existing nodes cannot take on. A new hash means a new pool.

    It is taken from the user's keys, less defaults, so that an upgrade replaces no pool. `surroundings` are
    the stack's settings that reach a node, such as its network; None stands for the default.
    """
    keys = pool.model_dump(mode="json", exclude_defaults=True, exclude=_LIVE_KEYS)
    keys["mounts"] = {name: volume_types[name] for name in pool.mounts}
    return digest(keys | {key: value for key, value in surroundings.items() if value is not None}, 8)


def pool_id(prefix: str, name: str, version: str) -> str:
    return f"{prefix}-{name}-{version}"


def blob_options(pool: PoolSpec, blob_mounts: int) -> str:
    """BlobFuse's mount options for the pool.

    allow_other lets jobs read a mount that root made. BlobFuse caches whole files, and a full disk breaks the
    node, so the caches together get half of the smallest disk that they could be on. No VM size has under 64 GB
    for each GPU.
    """
    disk_mb = 1024 * min(pool.disk_gb, 64 * max(1, pool.gpus or 0))
    return f"-o allow_other --cache-size-mb={disk_mb // 2 // blob_mounts} {BLOB_CACHING}"


def start_command(pool: PoolSpec, registry: Registry | None = None) -> str:
    """The command line of the pool's Batch start task.

    It writes down the pool's settings for the runner, and runs the user's start_task with its log on the runs
    share.
    """
    facts = PoolFacts(pool.gpus, pool.slots, pool.size.infiniband if pool.size else None)
    script = _START.format(
        runs=RUNS_SHARE,
        start_logs=START_LOGS,
        facts=shlex.quote(canonical_json(facts.to_json())),
        facts_file=POOL_FACTS_FILE,
        prefetch=_prefetch(pool, registry) if pool.prefetch else "",
        script=_USER_SCRIPT if pool.start_task else "",
    )
    # Batch does not document how it splits a command line, so scripts travel as base64.
    steps = [_write("start.sh", script), "exec bash start.sh"]
    if pool.start_task:
        steps.insert(0, _write("start_task.sh", pool.start_task))
    return f"/bin/bash -c '{' && '.join(steps)}'"


def runs_own_start_task(command: str) -> bool:
    """Whether a command that `start_command` made holds a start_task of the user's."""
    return "> start_task.sh" in command


def _prefetch(pool: PoolSpec, registry: Registry | None) -> str:
    login = ""
    if registry and any(image.lower().startswith(f"{registry.server}/") for image in pool.prefetch):
        login = _LOGIN.format(server=shlex.quote(registry.server), client_id=shlex.quote(registry.client_id))
    return _PREFETCH.format(login=login, images=shlex.join(pool.prefetch))


def _write(name: str, text: str) -> str:
    return f"echo {base64.b64encode(text.encode()).decode()} | base64 --decode > {name}"
