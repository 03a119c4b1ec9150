"""The checks before `pulumi up`. `gathering` and `machine` ask the questions, and the `judge_` modules are pure."""
