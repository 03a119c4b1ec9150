"""The Pulumi project on this machine: making it, checking it, and finding its stacks."""
