"""What `mim train mmdino` runs."""

from mmdino.cli.train import main

if __name__ == "__main__":
    main()
