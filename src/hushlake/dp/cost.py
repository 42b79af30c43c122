"""Amounts of privacy loss, as exact fractions."""

from dataclasses import dataclass
from fractions import Fraction

from hushlake.errors import HushlakeError

Amount = float | str | Fraction


def to_fraction(amount: Amount, name: str) -> Fraction:
    """Convert `amount` through its decimal text, so that 10 * 0.1 is exactly 1. Errors mention `name`."""
    try:
        number = amount if isinstance(amount, Fraction) else Fraction(str(amount))
    except ValueError, ZeroDivisionError:
        raise HushlakeError(f"{name} must be a finite number, not {amount!r}.") from None
    if not 0 <= number <= 10**15:
        raise HushlakeError(f"{name} must be between 0 and 1e15, not {amount}.")
    return number


@dataclass(frozen=True, init=False)
class Cost:
    """An (epsilon, delta) pair. Costs add up, by basic composition."""

    epsilon: Fraction
    delta: Fraction

    def __init__(self, epsilon: Amount = 0, delta: Amount = 0) -> None:
        object.__setattr__(self, "epsilon", to_fraction(epsilon, "epsilon"))
        object.__setattr__(self, "delta", to_fraction(delta, "delta"))

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.epsilon + other.epsilon, self.delta + other.delta)

    def __sub__(self, other: Cost) -> Cost:
        return Cost(
            self.epsilon - min(self.epsilon, other.epsilon), self.delta - min(self.delta, other.delta)
        )

    def scale(self, factor: int | Fraction) -> Cost:
        return Cost(self.epsilon * factor, self.delta * factor)

    def fits(self, limit: Cost) -> bool:
        return self.epsilon <= limit.epsilon and self.delta <= limit.delta

    def __str__(self) -> str:
        return f"epsilon {float(self.epsilon):.6g}, delta {float(self.delta):.6g}"
