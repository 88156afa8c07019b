"""CloudEvents SQL 1.0: `Expression(text).evaluate(attributes)`, and `check` for admission."""

from reconcilers.eventing.filters.cesql.evaluation import Evaluated, Expression, check
from reconcilers.eventing.filters.cesql.meter import Meter, OverBudget
from reconcilers.eventing.filters.cesql.syntax import InvalidExpression

__all__ = ["Evaluated", "Expression", "InvalidExpression", "Meter", "OverBudget", "check"]
