"""`python -m mmdino`, for a checkout that is not installed."""

from mmdino.cli.main import main

if __name__ == "__main__":
    main()
