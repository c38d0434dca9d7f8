"""How many processors there are to use."""

import joblib


def usable_cores() -> int:
    """The cores that this process may use, within a container's quota."""
    return min(int(joblib.cpu_count()), 32)
