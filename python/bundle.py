"""bundle.py FOLDER ENVIRONMENT: readies the libraries that CMake copied into FOLDER/lib for a wheel.

A wheel holds no symbolic links, so each library is kept once, under the name that the loader asks for. Each
comes with the licences of its conda package.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path


def keep_under_sonames(folder: Path) -> list[str]:
    """Returns the libraries' own file names."""
    names = [file.name for file in folder.iterdir() if not file.is_symlink()]
    # CMake copies the chain of links from the name that is asked for, so that name is the target of no other.
    links = {link: link.readlink().name for link in folder.iterdir() if link.is_symlink()}
    asked_for = {link: link.resolve() for link in links if link.name not in links.values()}
    for link in links:
        link.unlink()
    for link, file in asked_for.items():
        file.rename(link)
    return names


def copy_licences(libraries: list[str], environment: Path, folder: Path) -> None:
    for record in (environment / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if not any(f"lib/{name}" in package["files"] for name in libraries):
            continue
        own = folder / f"{package['name']}-{package['version']}"
        own.mkdir(parents=True)
        (own / "SPDX").write_text(f"{package['license']}\n")
        for text in Path(package["link"]["source"]).glob("info/licenses/**/*"):
            if text.is_file():
                shutil.copy(text, own)


def main() -> None:
    folder, environment = map(Path, sys.argv[1:])
    libraries = keep_under_sonames(folder / "lib")
    strip = environment / "bin/x86_64-conda-linux-gnu-strip"
    subprocess.run([strip, "--strip-unneeded", *(folder / "lib").iterdir()], check=True)
    copy_licences(libraries, environment, folder / "licenses")


if __name__ == "__main__":
    main()
