"""What users are told of an op that cannot run."""

from mmdino.errors import InputError

FULL_MMCV = (
    "Replace mmcv-lite with the full mmcv: pip uninstall mmcv-lite && "
    "pip install --no-build-isolation mmcv==2.1.0"
)


class MissingOpError(InputError, NotImplementedError):
    """An op that this install cannot run. Its message has the remedy."""


def missing_op(op: str) -> MissingOpError:
    return MissingOpError(
        f"The compiled op '{op}' is not part of mmcv-lite, and mmdino does not supply it. "
        f"{FULL_MMCV}"
    )
