"""How far a share that was seen in a sample may be off."""

Z = 1.96


def wilson(share: float, count: int) -> list[float]:
    """A 95% interval. For a mean of values between 0 and 1, it errs on the wide side."""
    spread = Z * (count * share * (1 - share) + Z**2 / 4) ** 0.5
    return [round((count * share + Z**2 / 2 + side) / (count + Z**2), 9) + 0.0 for side in (-spread, spread)]
