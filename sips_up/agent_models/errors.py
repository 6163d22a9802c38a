"""Exceptions raised for invalid probabilistic programs."""

from sips_up.errors import InputError


class ImpossibleError(InputError):
    """Raised when no execution that was tried satisfies the model's conditions."""


class DomainError(InputError):
    """Raised for a number outside its range, such as a negative scale or a NaN weight."""
