"""The `boxhome` command: this process becomes the binary."""

import os
import signal
import sys

from ._run import BINARY


def main() -> None:
    # Python ignores these, and a command that boxhome starts would inherit that.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(BINARY, [str(BINARY), *sys.argv[1:]])


if __name__ == "__main__":
    main()
