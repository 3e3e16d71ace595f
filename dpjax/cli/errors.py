"""The error that the command line reports without a traceback."""


class InputError(Exception):
    """Input that the user can put right.

    The message is one line that names the place (file, line or row, column, value) and the
    remedy. The command line prints it and exits with status 2.
    """
