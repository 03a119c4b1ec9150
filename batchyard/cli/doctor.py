"""The `doctor` command."""

from batchyard.cli.options import AsJson, Stack


def doctor(stack: Stack = None, as_json: AsJson = False) -> None:
    """Check this machine and the subscription against the stack.

    It changes nothing, and exits with 1 if `pulumi up` or a declared job would fail.

    Example: batchyard doctor --stack demo
    """
    from batchyard.api.doctor.examination import doctor as examine
    from batchyard.cli.checks import show_checks

    show_checks(examine(stack), as_json=as_json)
