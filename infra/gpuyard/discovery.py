"""Rules and workload kinds are found by being in their folder, so that adding one edits no list."""

import os


def modules_in(folder: str) -> list[str]:
    """As `pkgutil.iter_modules` would, without the time that it takes to import."""
    return sorted(file[:-3] for file in os.listdir(folder) if file.endswith(".py") and file[0].isalpha())
