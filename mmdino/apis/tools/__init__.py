"""Run mmdet's installed tools, with the few changes that our configs and files need.

Each adapter gets the loaded script, its arguments and their config, before its `main` runs.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

import matplotlib

from mmdino import zoo
from mmdino.apis.tools.browsing import browse_dataset
from mmdino.apis.tools.flops import get_flops
from mmdino.apis.tools.logs import analyze_logs
from mmdino.apis.tools.printing import print_config
from mmdino.apis.tools.results import analyze_results, confusion_matrix
from mmdino.compat.mmdet_tools import load_tool, parse_arguments, replace
from mmdino.config.overrides import apply_overrides
from mmdino.config.text import read_config

ADAPTERS: dict[str, Callable[..., None]] = {
    "analyze_logs": analyze_logs,
    "analyze_results": analyze_results,
    "browse_dataset": browse_dataset,
    "confusion_matrix": confusion_matrix,
    "get_flops": get_flops,
    "print_config": print_config,
}
# mmdet's 0 would draw every query of a DETR.
DEFAULTS = {"analyze_results": ["--show-score-thr", "0.3"]}


def launch(name: str, argv: Sequence[str]) -> None:
    tool = load_tool(name)
    args = parse_arguments(tool, f"mim run mmdino {name}", [*DEFAULTS.get(name, ()), *argv])
    if "config" in args:
        # The tool sees the config as training does, which takes neither of these two steps.
        args.config = str(zoo.locate(args.config))
        config = read_config(args.config)
        apply_overrides(config, args.cfg_options or {})
        args.cfg_options = None
        vars(tool).update(replace_cfg_vals=lambda same: same, update_data_root=lambda _: None)
        replace(tool, Config=SimpleNamespace(fromfile=lambda _: config))
        ADAPTERS[name](tool, args, config)
    else:
        ADAPTERS[name](tool, args)
    with matplotlib.rc_context({"text.parse_math": False}):  # a class name may hold dollar signs
        tool.main()
