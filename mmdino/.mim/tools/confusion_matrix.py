"""What `mim run mmdino confusion_matrix` runs."""

from mmdino.cli.run_tool import main

if __name__ == "__main__":
    main("confusion_matrix")
