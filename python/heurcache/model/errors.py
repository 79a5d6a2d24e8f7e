"""The exceptions and the warning that heurcache raises."""

import sys
import warnings


class Error(Exception):
    """Base of every exception that heurcache raises."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ArgumentError(Error, ValueError):
    """An argument or a setting has a value that is not allowed."""


class ArgumentTypeError(Error, TypeError):
    """An argument is missing, unknown or of a type that is not allowed."""


class NoAlgorithmError(Error, LookupError):
    """No algorithm, or not the one asked for, can solve the problem."""


class PlanError(Error):
    """A plan cannot be made or found, as with a cycle of sub-operators or an unplanned problem."""


class FileFormatError(Error, ValueError):
    """A plan or workload file cannot be read."""


class DeviceError(Error, RuntimeError):
    """A device, or the software that drives it, cannot be used."""


class DeviceLost(DeviceError):
    """A fault in a kernel has made every later use of the device fail. `culprit` was on trial."""

    culprit: object = None


class VerificationError(Error, AssertionError):
    """`verify` has found algorithms that differ from the reference. The message lists them."""


class Decline(Error):
    """Raised by an algorithm that cannot take the values in hand; the next best serves the call."""


class HeurcacheWarning(UserWarning):
    """Calls go on with right results, but something deserves attention."""


def bad_argument(
    operator: str, argument: str, value: object, allowed: str, *, wrong_type: bool = False
) -> Error:
    """Return the error for one bad argument, in the wording that all operators share."""
    kind = ArgumentTypeError if wrong_type else ArgumentError
    return kind(f"{operator}: {argument} is {brief(value)}; expected {allowed}")


def brief(value: object) -> str:
    """Return a repr that is short whatever the size or depth of the value."""
    import reprlib

    printer = reprlib.Repr()
    printer.maxstring = printer.maxother = 120
    printer.maxtuple = printer.maxlist = 8
    return printer.repr(value)


def printable(text: object) -> str:
    """Escape what a terminal would act on, or could not encode."""
    if (text := str(text)).isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def warn(message: str) -> None:
    """Issue a warning that points at the first frame outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "heurcache":
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(message), HeurcacheWarning, stacklevel=level)
