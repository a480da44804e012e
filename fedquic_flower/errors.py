"""The one error that users are shown without a traceback."""


class FedQuicError(Exception):
    """Bad input or a failed run. The message names the file or setting, and the cause."""
