"""The errors that distrf raises. Bad parameters and data raise ValueError or TypeError instead."""


class DistrfError(Exception):
    """The base of every error below."""


class DeviceError(DistrfError):
    """A GPU was asked for and cannot be used, or it failed."""


class MemoryLimitError(DistrfError):
    """A fit needs more memory than it may use."""


class TimeLimitError(DistrfError):
    """`max_time` ran out before the first tree was finished."""


class FitCancelledError(DistrfError):
    """The fit was stopped before it finished."""


class ClusterError(DistrfError):
    """The cluster cannot finish the fit: its workers are gone, or make no progress."""


class ModelFileError(DistrfError):
    """A file is not a model that this release can read, or it is damaged."""
