"""What `mim train mmdino` runs."""

import os
import signal
import subprocess
import sys


def relay() -> int:
    """Train in a child process, which can finish its step and save whatever becomes of mim.

    At Ctrl-C mim kills this process within a quarter of a second, and it passes no SIGTERM on.
    """
    mim = os.getppid()
    training = subprocess.Popen([sys.executable, __file__, *sys.argv[1:], RELAYED])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal tells the child itself
    signal.signal(signal.SIGTERM, lambda *_: training.terminate())
    while os.getppid() == mim:
        try:
            return training.wait(timeout=0.5)
        except subprocess.TimeoutExpired:
            continue
    training.terminate()
    return training.wait()


RELAYED = "--relayed"

if __name__ == "__main__":
    # mim sets this variable, and gives this flag, when it starts a single process.
    is_under_mim = "MASTER_PORT" in os.environ and sys.argv[2:4] == ["--launcher", "none"]
    if is_under_mim and RELAYED not in sys.argv:
        sys.exit(relay())

    from mmdino.cli.train import main

    main([argument for argument in sys.argv[1:] if argument != RELAYED])
