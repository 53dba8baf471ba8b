"""Finds the largest count that fits, in few tries. Knows nothing of CUDA."""

from collections.abc import Callable
from dataclasses import dataclass

# A wrong guess can cost much time and host memory, so none is a larger leap than this.
_LARGEST_LEAP = 32
_MOST_GUESSES = 8


@dataclass(frozen=True)
class Fit:
    """A try that fitted: the bytes that it took at its peak, and the bytes still to spare then."""

    count: int
    used: int
    spare: int


def _extrapolate(fits: list[Fit]) -> int | None:
    """Where the memory runs out, if it goes on rising as it has since the last lower peak."""
    last = fits[-1]
    lower = next((fit for fit in reversed(fits) if fit.used < last.used), None)
    if lower is None:
        return None
    return last.count + last.spare * (last.count - lower.count) // (last.used - lower.used)


def largest_that_fits(attempt: Callable[[int], Fit | None], start: int, most: int) -> int:
    """The count from 0 to `most` that fits while the next does not.

    Measured peaks only choose what to try, so the answer is right whatever they say.
    """
    fits: list[Fit] = []
    low, high = 0, most + 1
    count, stride, guesses = start, 1, 0
    while high - low > 1:
        count = min(max(count, low + 1), high - 1)
        fit = attempt(count)
        if fit is None:
            high = count
        else:
            low = count
            fits.append(fit)

        middle = (low + high) // 2 if high <= most else 2 * low
        guess = _extrapolate(fits) if fits and guesses < _MOST_GUESSES else None
        if guess is None:
            count = middle
        elif low < guess < high or (high > most and guess >= high):
            count, guesses = min(guess, _LARGEST_LEAP * low), guesses + 1
        else:
            # The guess is spent, and probably close: step away from it, ever farther.
            count = min(low + stride, middle) if guess <= low else max(high - stride, middle)
            stride *= 4
    return low
