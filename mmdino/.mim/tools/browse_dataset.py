"""What `mim run mmdino browse_dataset` runs."""

from mmdino.cli.run_tool import main

if __name__ == "__main__":
    main("browse_dataset")
