"""A function for each boxhome command. Each runs the binary of this package, and returns its JSON report."""

from ._commands import *  # noqa: F403
from ._reports import *  # noqa: F403
from ._run import BINARY as BINARY
from ._run import BoxhomeError as BoxhomeError
