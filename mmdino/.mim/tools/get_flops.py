"""What `mim run mmdino get_flops` runs."""

from mmdino.cli.run_tool import main

if __name__ == "__main__":
    main("get_flops")
