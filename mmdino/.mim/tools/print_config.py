"""What `mim run mmdino print_config` runs."""

from mmdino.cli.run_tool import main

if __name__ == "__main__":
    main("print_config")
