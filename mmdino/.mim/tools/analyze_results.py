"""What `mim run mmdino analyze_results` runs."""

from mmdino.cli.run_tool import main

if __name__ == "__main__":
    main("analyze_results")
