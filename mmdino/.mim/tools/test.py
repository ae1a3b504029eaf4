"""What `mim test mmdino` runs."""

from mmdino.cli.test import main

if __name__ == "__main__":
    main()
