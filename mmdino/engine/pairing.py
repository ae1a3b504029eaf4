"""Keep a test from scoring a run's weights in another network than the one that trained them."""

from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.compat.runner import start_of
from mmdino.engine.runs import settings
from mmdino.errors import InputError


class PairingHook(Hook):
    """Looks at options that no tensor shows, such as the positional encoding's.

    Args:
        config_text: The test's config.
        overridden: The keys that the user set for this test, and so means to differ.
    """

    def __init__(self, config_text: str, overridden: Sequence[str]) -> None:
        self.settings, self.overridden = settings.parse(config_text), overridden

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        trained = settings.stored_in(checkpoint)
        if trained is None or self.settings is None:
            return
        changes = settings.network_changes(trained, self.settings)
        if not (unasked := [f"{c}." for c in changes if not c.is_under(*self.overridden)]):
            return
        heading = f"{start_of(runner)[0]} was trained as another network than the config's."
        if "mmdino." in str(trained["model"]):
            raise InputError.of_all(
                f"{heading} Test it with the run_config.py of its work folder, or confirm each "
                "difference with --cfg-options.",
                unasked,
            )
        # Stock's configs spell out defaults that ours omit, and have changed since its zoo's runs.
        if stated := [f"{c}." for c in changes if settings.UNSET not in (c.old, c.new)]:
            runner.logger.warning("\n- ".join([heading, *stated]))
