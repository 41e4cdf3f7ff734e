"""Every failure that the library reports."""


class Error(Exception):
    """If `on_every_rank`, all ranks raise it from the same call, are in step, and may go on."""

    def __init__(self, message: str, on_every_rank: bool = False) -> None:
        super().__init__(message)
        self.on_every_rank = on_every_rank


class ConfigError(Error, ValueError):
    """A setting is unknown, out of range, or differs between ranks."""


class InputError(Error, ValueError, TypeError):
    """An argument is of the wrong type, shape, device or value. Nothing was changed."""


class PlanError(Error, ValueError):
    """The tables do not fit the ranks. Nothing was allocated."""


class CommunicationError(Error, RuntimeError):
    """A peer gave up or missed the deadline. The tables cannot be used again."""


class NumericError(Error, ArithmeticError):
    """Training has diverged."""


class ResourceError(Error, RuntimeError):
    """The machine refused something: memory, a thread, a write."""
