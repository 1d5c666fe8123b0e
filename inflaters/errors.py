"""The errors that model-bundler raises. Each message names the place, the cause and the remedy."""


class Error(Exception):
    """The base of every error that model-bundler raises for bad input or a failed check."""


class InvalidTypeError(Error, TypeError):
    """A value is of a kind that cannot be used here."""


class InvalidValueError(Error, ValueError):
    """A value is of the right kind, but cannot be used."""


class NotFoundError(Error, LookupError):
    """A method or sample was asked for that does not exist."""


class MissingFileError(Error, FileNotFoundError):
    """A file or folder does not exist."""


class FileAccessError(Error, OSError):
    """The system would not read or write a file."""


class FormatError(Error, ValueError):
    """A file is damaged, or is not what it should be."""


class ModelError(Error, RuntimeError):
    """A model would not save, load or run."""


class CheckError(ModelError):
    """A model ran, and its answers are not the expected ones."""


class DeviceError(Error, OSError):
    """A device cannot be reached or used."""
