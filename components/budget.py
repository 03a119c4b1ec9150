"""An Azure budget over a stack's resource group."""

from datetime import UTC, datetime

import pulumi
from pulumi_azure_native import consumption

from batchyard.spec.stack_parts import BudgetSpec

_ALERTS = [("Actual", 50), ("Actual", 80), ("Actual", 100), ("Forecasted", 100)]


class Budget(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        *,
        spec: BudgetSpec,
        budget_name: str,
        scope: pulumi.Input[str],
        only_stack: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """With `only_stack`, count only resources that have that `stack` tag. It is for a shared resource group."""
        super().__init__("batchyard:index:Budget", name, None, opts)
        alerts = {
            f"{kind}_{percent}": consumption.NotificationArgs(
                enabled=True,
                operator=consumption.OperatorType.GREATER_THAN_OR_EQUAL_TO,
                threshold=percent,
                threshold_type=kind,
                contact_emails=spec.notify,
            )
            for kind, percent in _ALERTS
        }
        tagged = consumption.BudgetComparisonExpressionArgs(
            name="stack", operator="In", values=[only_stack or ""]
        )
        self.budget = consumption.Budget(
            budget_name,
            budget_name=budget_name,
            scope=scope,
            amount=spec.monthly,
            category=consumption.CategoryType.COST,
            time_grain=consumption.TimeGrainType.MONTHLY,
            time_period=consumption.BudgetTimePeriodArgs(
                start_date=f"{datetime.now(UTC):%Y-%m}-01T00:00:00Z"
            ),
            filter=consumption.BudgetFilterArgs(tags=tagged) if only_stack else None,
            notifications=alerts,
            # A new budget must start in the current month, and Azure refuses to change the date afterwards.
            opts=pulumi.ResourceOptions(parent=self, ignore_changes=["timePeriod"]),
        )
        self.register_outputs({"budget_id": self.budget.id})
