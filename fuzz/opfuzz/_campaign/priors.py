"""Guesses, before any call, how likely one of torch's operators is to lack a check."""

from optriage.case.schema import Operator, base_name, is_torchs

_TRUSTING, _SHARED = 2.5, 0.25


def prior(operator: Operator, is_the_devices_own: bool) -> float:
    """Returns a factor on its share of the time. A user's name says nothing, and gets 1."""
    if not is_torchs(operator.name):
        return 1.0
    namespace, _, name = base_name(operator.name).partition("::")
    # Common code checks the arguments of all these, though each device may have its own.
    if operator.elementwise or name.startswith("_foreach_") or not operator.takes_tensors:
        return 1.0 if is_the_devices_own else _SHARED
    # These are mostly called by other operators, and rely on their checks.
    is_internal = namespace != "aten" or name.startswith("_") or "backward" in name
    return _TRUSTING if is_internal else 1.0
