"""These are the built-in plans, which are also the examples."""

from pathlib import Path

FOLDER = Path(__file__).parent


def built_in_plans() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def built_in_text(name: str) -> str:
    return (FOLDER / f"{name}.yaml").read_text("utf-8")
