"""`stepwell init`"""

import shlex
from pathlib import Path

import click

from stepwell.cli.display.terminal import show, show_json
from stepwell.cli.options import json_option
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.settings.project_file import PYPROJECT_FILE, read_settings_file

TEMPLATES = Path(__file__).parents[1] / "templates"
FIRST_RUNS = {
    "starter": 'stepwell run assistant "What is 2 + 3?"',
    "support_desk": 'stepwell run support "Order 1042 came broken." --user ana --session s1',
}


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@click.option("--example", is_flag=True, help="Start from the support desk that the demo runs.")
@json_option
def init(folder: Path, example: bool, as_json: bool) -> None:
    """Create a project in FOLDER, or here. No file is overwritten.

    .env, which is for keys, is added to .gitignore.
    """
    template = "support_desk" if example else "starter"
    created = copy_template(template, folder)
    if as_json:
        show_json({"created": list(map(str, created))})
        return
    for path in created:
        show(("created ", "green"), str(path))
    show("\nIts model is scripted, so it runs with no key:")
    if folder.resolve() != Path.cwd():
        show((f"  cd {shlex.quote(str(folder))}", "bold"))
    show((f"  {FIRST_RUNS[template]}", "bold"))


def copy_template(template: str, folder: Path) -> list[Path]:
    source = TEMPLATES / template
    files = [source / "stepwell.toml", *sorted(source.glob("agents/*.py"))]
    copies = {folder / file.relative_to(source): file for file in files}
    try:
        for copy in filter(Path.exists, copies):
            raise StepwellError(
                "CONFLICT", f"{copy} exists, so nothing was written. Name a new folder."
            )
        if read_settings_file(folder):
            problem = f"{folder / PYPROJECT_FILE} has [tool.stepwell], so nothing was written."
            raise StepwellError("CONFLICT", f"{problem} Name a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        created = [*copies, *_ignore_env_file(folder / ".gitignore")]
        (folder / "agents").mkdir(exist_ok=True)
        for copy, file in copies.items():
            copy.write_bytes(file.read_bytes())
    except OSError as error:
        raise invalid_input(
            str(error.filename), f"{error.strerror}. Name another folder."
        ) from None
    return created


def _ignore_env_file(gitignore: Path) -> list[Path]:
    """Return the file, if it had to be created."""
    is_new = not gitignore.exists()
    saved = b"" if is_new else gitignore.read_bytes()
    if not {b".env", b"/.env", b".env*", b"*.env"} & set(saved.split()):
        with gitignore.open("ab") as file:
            file.write(b"\n.env\n" if saved and not saved.endswith(b"\n") else b".env\n")
    return [gitignore] if is_new else []
