"""`patternbench init`"""

import shlex
from pathlib import Path

import click

from patternbench.errors import InputError

STARTER = Path(__file__).with_name("starter")


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
def init(folder: Path) -> None:
    """Write a small working suite, a pattern and a bench.toml to edit."""
    copies = {
        folder / source.relative_to(STARTER): source
        for source in sorted(STARTER.rglob("*"))
        if source.is_file() and source.parent.name != "__pycache__"
    }
    try:
        if taken := [str(path) for path in copies if path.exists() or path.is_symlink()]:
            raise InputError(
                f"nothing was written, since it would overwrite {', '.join(taken)}. "
                "Name a new folder: patternbench init DIR"
            )
        for path in copies:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, source in copies.items():
            with path.open("xb") as file:
                file.write(source.read_bytes())
            click.echo(f"Wrote {path}")
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from error
    move = "" if folder.resolve() == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    click.echo(f"\nNext, run it, with -m MODEL if you have one in mind:\n  {move}patternbench run")
