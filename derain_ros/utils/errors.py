"""Exceptions whose message is one line for the user: the cause, then the fix."""


class DerainError(Exception):
    """Base class of every error that the commands and the node print without a traceback."""


class ModelError(DerainError):
    """A model file is missing or corrupt, or does not follow the model contract."""


class BackendError(DerainError):
    """A backend is unknown, is not installed, or failed."""


class FrameError(DerainError, ValueError):
    """A frame has an unsupported type, shape, size or encoding."""


class SettingsError(DerainError, ValueError):
    """A stream setting has an invalid value."""


def summarize_exception(error: BaseException) -> str:
    """Return the first non-empty line of the message of `error`, or else the name of its class."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
