"""What Batchyard assumes about Azure. This table is the only list of it.

`batchyard selftest` and the live tests run the checks, and scripts/reference.py writes docs/assumptions.md from it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from batchyard.api.checks import Check, Verdict
from batchyard.api.selftest import judges
from batchyard.api.selftest.judges import CannotTell, Finding
from batchyard.api.selftest.observations import Seen
from batchyard.api.selftest.plan import Job, Target
from batchyard.spec.os_images import DEFAULT_IMAGE, OsImage


@dataclass(frozen=True)
class Needs:
    """What a pool must have for a check to be made in it."""

    text: str
    met_by: Callable[[Target], object]
    each_pool: bool = True


@dataclass(frozen=True)
class Checked:
    """An assumption that selftest tries."""

    name: str
    claim: str
    judge: Callable[[Seen], Finding]
    needs: Needs


@dataclass(frozen=True)
class ByHand:
    claim: str
    how: str


@dataclass(frozen=True)
class Confirmed:
    claim: str
    source: str


_STACK = Needs("", lambda target: target.leads, each_pool=False)
_POOL = Needs("", lambda target: True)
_EMPTY = Needs("a pool with `min_nodes: 0`", lambda target: target.pool.min_nodes == 0)
_SCALES = Needs(
    "a pool whose `min_nodes` is below its `max_nodes`", lambda t: t.pool.min_nodes < t.pool.max_nodes
)
_BLOB = Needs("a pool that mounts a writable blob volume of the stack's own", lambda target: target.blobs)
_READ_ONLY = Needs("a pool that mounts a `read_only` volume", lambda target: target.read_only)
_GPU = Needs("a pool of a GPU size", lambda target: target.has_gpus)
_DEFAULT_GPU = Needs(
    "a pool of a GPU size with the default `os_image`",
    lambda target: target.has_gpus and target.pool.os_image == OsImage.model_validate(DEFAULT_IMAGE),
)
_CONTAINER = Needs(
    "a pool of a GPU size whose image has Docker; locally, with an image under `prefetch`",
    lambda target: Job.CONTAINER in target.jobs(),
)
_PAIR = Needs("a pool with `multi_node: true` and `max_nodes: 2` or more", lambda t: Job.PAIR in t.jobs())
_GPU_PAIR = Needs(f"{_PAIR.text}, of a GPU size", lambda target: target.has_gpus and _PAIR.met_by(target))
_SECRETS = Needs("a secret in `batchyard:secrets`", lambda target: Job.SECRETS in target.jobs(), False)

ASSUMPTIONS: list[Checked | ByHand | Confirmed] = [
    Checked(
        "nodes",
        "Nodes start with our image, start task and network; Batch splits `/bin/bash -c '...'` as a shell would; "
        "and Batch Data Contributor may submit jobs and list nodes",
        judges.nodes_start,
        _POOL,
    ),
    Checked(
        "from-zero",
        "The formula evaluates on an empty pool, and counts a queued task once for each node that it needs",
        judges.from_zero,
        _EMPTY,
    ),
    Checked(
        "to-zero",
        "An idle pool returns to zero by itself, with inter-node communication too",
        judges.to_zero,
        _EMPTY,
    ),
    Checked(
        "lazy-formula",
        "A formula evaluates only the chosen branch of `?:`, so an expired pool reads no sample",
        judges.lazy_formula,
        _SCALES,
    ),
    Checked(
        "mounts",
        "Volumes are mount points under `fsmounts`, where a user that we create can write, rename, link and delete",
        judges.mounts,
        _POOL,
    ),
    Checked("read-only", "A `read_only` volume is mounted read-only", judges.read_only, _READ_ONLY),
    Checked("mmap", "Files on shares and blob volumes can be mapped into memory", judges.mapped_files, _POOL),
    Checked(
        "replaced-blob",
        "With our BlobFuse options, a node that has read a blob sees its replacement within three minutes",
        judges.replaced_blob,
        _BLOB,
    ),
    Checked(
        "blob-links",
        "BlobFuse stores a link as a blob that holds the target and has the metadata `is_symlink=true`",
        judges.blob_links,
        _BLOB,
    ),
    Checked(
        "file-times",
        "On a node, a file or blob that was written over REST has the time of that write",
        judges.file_times,
        _POOL,
    ),
    Checked(
        "locked-files",
        "A file that a job made read-only on a share can be replaced and deleted over REST",
        judges.locked_files,
        _POOL,
    ),
    Checked(
        "open-log",
        "A running job's output reaches its log promptly, and the job sees a file that we add to the share",
        judges.open_log,
        _POOL,
    ),
    Checked(
        "limits",
        "The runner may give a job unlimited locked memory, and at least 65,536 open files",
        judges.host_limits,
        _POOL,
    ),
    Checked(
        "disks", "A job's scratch folder has room. The check lists the size's disks", judges.disks, _POOL
    ),
    Checked("gpus", "The image's driver works with the size's GPUs", judges.host_gpus, _GPU),
    Checked(
        "driver",
        "The latest HPC image has NVIDIA driver 580 or later, for CUDA 13",
        judges.driver,
        _DEFAULT_GPU,
    ),
    Checked(
        "container-gpus",
        "Batch takes our preparation and release tasks, and Docker's `--gpus` works in the image",
        judges.container_gpus,
        _CONTAINER,
    ),
    Checked("container-limits", "A container gets the same limits", judges.container_limits, _CONTAINER),
    Checked(
        "two-nodes",
        "Detached processes outlive the coordination command, and nodes can connect to each other",
        judges.two_nodes,
        _PAIR,
    ),
    Checked("mpi", "The image's Open MPI starts ranks through our launch agent", judges.mpi, _PAIR),
    Checked("nccl", "NCCL works between two nodes, on the interface that we name", judges.nccl, _GPU_PAIR),
    Checked(
        "secrets",
        "azure-native takes Key Vault's `v20260201` types, and nodes read the vault as the pool's identity",
        judges.secrets,
        _SECRETS,
    ),
    Checked(
        "exit-conditions",
        "`dependencyAction: satisfy` and `jobAction: terminate` combine, and the job then ends with `TaskFailed`",
        judges.exit_conditions,
        _STACK,
    ),
    Checked(
        "time-limit", "The runner can stop a command at `max_duration` by SIGTERM", judges.time_limit, _STACK
    ),
    Checked("wall-clock", "Batch enforces a job's wall-clock limit after a patch", judges.wall_clock, _STACK),
    Checked(
        "paused-job", "Batch accepts a metadata patch while a job is disabled", judges.paused_job, _STACK
    ),
    Checked(
        "one-winner",
        "When several callers rename files to one name on a share, all but one get 409 `ResourceAlreadyExists`",
        judges.one_winner,
        _STACK,
    ),
    Checked("letter-case", "Azure Files ignores the case of non-ASCII letters", judges.letter_case, _STACK),
    Checked(
        "token-name",
        "An Entra access token is a JWT that has `upn`, `unique_name` or `appid`",
        judges.token_name,
        _STACK,
    ),
    ByHand(
        "azure-native 3.29's API versions (Batch: `2024-07-01`) are still served, and a refresh finds no difference",
        "Run `pulumi up`, then `pulumi refresh --expect-no-changes`; or the live test `repeating_up`",
    ),
    ByHand("A missing role answers 403", "Run `batchyard status` as somebody who is not a member"),
    ByHand(
        "Batch drops the fraction of a target, and counts a running multi-instance task once or for each node",
        "Queue three jobs in a pool with `slots: 2`, and two in a multi-node pool; watch `batchyard nodes`",
    ),
    ByHand(
        "A task restarts in the pool that its job is moved to",
        "Add a mount to a pool under a running job; or the live test `changing_mounts`",
    ),
    ByHand(
        "Names of deleted accounts can be used again at once",
        "Run `pulumi destroy`, then `pulumi up`; or the live test `destroy_under`",
    ),
    ByHand(
        "A preempted multi-instance task is requeued within 15 minutes, with no retry used",
        "Run `jobs/ddp-digits` on Spot until it is evicted",
    ),
    ByHand(
        "InfiniBand works in containers with `/dev/infiniband` and the image's NCCL topology",
        "Run a job that has an image with `NCCL_DEBUG=INFO` on an ND size",
    ),
    ByHand(
        "Open MPI 5 takes the launch agent under its `PRTE_MCA_` names",
        "Run `jobs/mpi-allreduce` in such an image",
    ),
    ByHand(
        "NFS options take the `-o` prefix, and a role on an existing container works before the first node mounts it",
        "Deploy a stack that mounts one of each, and run selftest at once",
    ),
    ByHand(
        "Batch takes the expiry formula",
        "Set `expires: 30m` under a running job",
    ),
    ByHand(
        "Nodes get registry tokens as the pool's identity, and Batch Data Contributor may add node users",
        "Use a registry's image, and `batchyard ssh`",
    ),
    ByHand(
        "Private nodes reach Batch, storage and package mirrors", "Deploy `vision-prod`, and run its jobs"
    ),
    ByHand(
        "A budget updates without an eTag, and its tag filter counts nodes; price meters are named as we filter them",
        "Compare `batchyard cost` with the portal",
    ),
    ByHand(
        "Batch lists a new job at once", "Run `batchyard submit` during a `pulumi up` that replaces its pool"
    ),
    ByHand(
        "Batch Data Contributor may change a pool's scaling and stop a resize, and a refusal during a resize is a 409",
        "Change `max_nodes` while a node is being allocated; or the live test `grows_from_zero`",
    ),
    ByHand(
        "Stopping a resize kills no task, even on a node that is leaving",
        "Lower a fixed pool's size under a running job, then change it again",
    ),
    ByHand(
        "Batch returns a pool's formula as it was sent, white space aside",
        "Run `pulumi up`, then `pulumi preview --expect-no-changes`",
    ),
    ByHand(
        "Sending the formula again restarts an autoscale that has stopped",
        "Run `pulumi up` when `why` says `formula_error` after a quota error",
    ),
    ByHand(
        "A pool that is being deleted, and another stack's, count against the account's pool quota",
        "Replace a pool in a full account",
    ),
    ByHand(
        "BlobFuse forgets a blob within 250 seconds of its last use, and dropping the kernel's caches clears the rest",
        "In a pool that an earlier release made, run a job, replace its input, and run it again on that node",
    ),
    ByHand(
        "A read-only folder on a share can be deleted once its attribute is cleared",
        "Run `chmod 555` on an output's folder in a job, then `batchyard delete`",
    ),
    ByHand(
        "Renaming over a file that a node has open answers 409 `SharingViolation`, and a lost node's handles close",
        "Run `batchyard upload --force` over a file that a job holds open",
    ),
    ByHand(
        "`fsync` puts a log on the share, and a log can be opened again after the share has failed",
        "Delete a node ten seconds after its job printed a line that nobody followed, then read the log",
    ),
    ByHand(
        "The HPC image's NCCL graph suits a container with all of a node's GPUs and no InfiniBand",
        "Run an all-reduce in a container on `NC96ads_A100_v4`, with `NCCL_DEBUG=INFO`",
    ),
    ByHand(
        "An alias from Key Vault's default types to the `v20260201` ones is an update in place",
        "Run `pulumi preview` on a stack with a secret that an earlier release deployed",
    ),
    ByHand(
        "A person's Resource Manager token has `idtyp: user` or `scp`; Cloud Shell gives Batch and Storage tokens",
        "Run `pulumi up` and `batchyard status` in Cloud Shell",
    ),
    ByHand(
        "A new identity can be given a role, and put on a pool, at once",
        "Deploy a new stack that has a secret",
    ),
    ByHand(
        "A resource group can be deleted while it holds a private DNS zone whose link has just gone",
        "Destroy a prod stack",
    ),
    ByHand(
        "Azure accepts an update of a public address that repeats its `natGateway`",
        "On a prod stack, run `pulumi refresh`, change a tag, and run `pulumi up`",
    ),
    ByHand(
        "Resource Manager lists a caller's permissions, with conditions, at a subscription, container or share",
        "Run `batchyard doctor`, and see that no check of rights is `unknown`",
    ),
    ByHand(
        "Batch's quotas, sizes, names, accounts and pools have the shape at `2025-06-01` that they had at `2024-07-01`",
        "Run `batchyard doctor` on a deployed stack, and see that no check is `unknown`",
    ),
    ByHand(
        "A region without Batch answers a request for its sizes with 400 `NoRegisteredProviderFound`",
        "Run `batchyard doctor` with a made-up `location`",
    ),
    ByHand(
        "`pulumi org get-default` names the organization of a new stack in Pulumi Cloud",
        "Compare the names that `batchyard doctor` checks with those in `pulumi preview`",
    ),
    ByHand(
        "A pool gets no node past its size's or image's end of support, nor on Spot without `LowPriorityCapable`",
        "Deploy such a pool, though `batchyard doctor` fails it",
    ),
    ByHand(
        "azure-native refreshes a resource that was put in the state without outputs, and does not replace it",
        "Kill a `pulumi up` that adds a volume, and follow [the recipe](troubleshooting.md)",
    ),
    Confirmed(
        "A log that is open over SMB can be read over REST, because Linux opens files with all share modes",
        "[Managing file locks](https://learn.microsoft.com/rest/api/storageservices/managing-file-locks)",
    ),
    Confirmed(
        "Two blob mounts work, and BlobFuse takes our options and `-o ro`",
        "The node agent's script, in [Azure/Batch issue 194](https://github.com/Azure/Batch/issues/194)",
    ),
    Confirmed(
        "The HPC image keeps Open MPI under `/opt`",
        "`install_mpis.sh` in [Azure/azhpc-images](https://github.com/Azure/azhpc-images)",
    ),
    Confirmed(
        "A disabled job can move to another pool", "`BatchJobUpdateOptions.pool_info` in the azure-batch SDK"
    ),
    Confirmed(
        "A pool can switch between a fixed size and autoscale, and its formula can be replaced in place",
        "The recording `test_batch_scale_pools` in [Azure/azure-sdk-assets](https://github.com/Azure/azure-sdk-assets)",
    ),
    Confirmed(
        "A listing's size can be stale for an open file, and Get File Properties is current",
        "`FileProperty.content_length` in the azure-storage-file-share SDK",
    ),
    Confirmed(
        "Key Vault's control-plane versions before `2026-02-01` end on 2027-02-27",
        "[Microsoft's notice](https://learn.microsoft.com/azure/key-vault/general/migrate-api-version)",
    ),
    Confirmed(
        "azure-native tries credentials in the order that we do",
        "`auth_azidentity.go` in [pulumi-azure-native](https://github.com/pulumi/pulumi-azure-native)",
    ),
    Confirmed(
        "`az account get-access-token --tenant` fails in Cloud Shell and for a managed identity",
        "`_profile.py` in [Azure/azure-cli](https://github.com/Azure/azure-cli)",
    ),
    Confirmed(
        "Deleting a private DNS zone just after its link can answer 409",
        "[Azure/azure-cli issue 15010](https://github.com/Azure/azure-cli/issues/15010)",
    ),
    Confirmed(
        "PyPI's torch 2.13 is built for CUDA 13.0, which includes the T4",
        "`RELEASE.md` in [pytorch/pytorch](https://github.com/pytorch/pytorch)",
    ),
    Confirmed(
        "azure-native registers a missing resource provider, if the caller may",
        "`client_azcore.go` in [pulumi-azure-native](https://github.com/pulumi/pulumi-azure-native)",
    ),
]
CHECKED = [assumption for assumption in ASSUMPTIONS if isinstance(assumption, Checked)]


def checks_of(pools: Sequence[Seen]) -> Iterator[Check]:
    """A check for each assumption in each pool that allows it, named NAME/POOL; or one that says what to add."""
    if pools[0].target.local:
        detail = "this stack is local, and the local cloud makes the same assumptions: it proves nothing about Azure"
        yield Check("azure", Verdict.WARNING, detail, "Run it on an Azure stack.")
    for seen in pools:
        if not seen.target.jobs():
            yield Check(
                f"nodes/{seen.target.name}", Verdict.UNKNOWN, "no job can run", "Raise its max_nodes."
            )
    for assumption in CHECKED:
        needs = assumption.needs
        fitting = [seen for seen in pools if seen.target.jobs() and needs.met_by(seen.target)]
        if not fitting:
            yield Check(
                assumption.name, Verdict.UNKNOWN, "no pool that was tried allows it", f"Add {needs.text}."
            )
        for seen in fitting:
            yield Check(assumption.name + f"/{seen.target.name}" * needs.each_pool, *judge(assumption, seen))


def judge(assumption: Checked, seen: Seen) -> Finding:
    try:
        return assumption.judge(seen)
    except CannotTell as reason:
        return Finding(Verdict.UNKNOWN, *reason.args)
