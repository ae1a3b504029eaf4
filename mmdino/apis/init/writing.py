"""Write the config and its folder, all of it or none."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from mmdino.apis.convert.model_folder import CONFIG, WEIGHTS, write_model_folder
from mmdino.apis.init.plan import Plan
from mmdino.apis.init.survey import Survey
from mmdino.apis.init.templates import base_text, user_text
from mmdino.data.formats.files import OWN_FOLDER
from mmdino.errors import InputError
from mmdino.utils.files import write_atomically


def own_folder(out: Path) -> Path:
    return out.with_name(out.stem + OWN_FOLDER)


def check_out(out: Path, weights: str | None, force: bool) -> None:
    if out.suffix != ".py":
        raise InputError(f"--out must end in .py, and {out.name} does not.")
    if "::" in out.name:
        raise InputError(f"--out cannot be {out.name}: mmengine takes '::' for a package's name.")
    if out.is_dir() or own_folder(out).is_file():
        raise InputError(f"{out} must be a file, and {own_folder(out)} a folder.")
    for path in (out, own_folder(out)):
        if path.exists() and not force:
            raise FileExistsError(f"{path} exists. Name another --out, or replace it with --force.")
    if weights and out.name == CONFIG and out.exists():
        source = Path(weights).expanduser().resolve()
        if out.parent.resolve() in (source, source.parent):
            raise InputError(f"{out} is the config of {weights}. Name another --out.")


def write_config(out: Path, plan: Plan, data: Survey) -> None:
    """`out` is absolute. Files of the folder that `init` does not write are left as they are."""
    folder = own_folder(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        if not folder.exists():
            folder.mkdir()
            undo.callback(folder.rmdir)
        with TemporaryDirectory(dir=out.parent, prefix=".") as staging:
            new = Path(staging, "new")
            if plan.start and plan.start.address is None:
                write_model_folder(replace(plan.start.converted, config=plan.base), new)
            write_atomically(base_text(plan, data, folder).encode(), new / CONFIG)
            write_atomically(user_text(plan, data, folder).encode(), new / "user.py")
            places = {WEIGHTS: folder / WEIGHTS, CONFIG: folder / CONFIG, "user.py": out}
            _swap(new, places, Path(staging))
        undo.pop_all()


def _swap(new: Path, places: Mapping[str, Path], aside: Path) -> None:
    """The last place is emptied first and filled last, so while it exists the rest belong to it."""
    moves = [(place, aside / name) for name, place in reversed(list(places.items()))]
    moves += [(new / name, place) for name, place in places.items()]
    with ExitStack() as undo:
        for source, target in moves:
            if source.exists():
                source.replace(target)
                undo.callback(target.replace, source)
        undo.pop_all()
