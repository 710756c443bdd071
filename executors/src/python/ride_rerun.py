"""Calls a failed closure's function again, in the kept folder that its argument names, and writes the results there."""

from __future__ import annotations

import base64
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent.parent


def locate(block: Any) -> None:
    """Makes the paths of an input absolute."""
    if isinstance(block, list):
        for entry in block:
            locate(entry["block"])
    else:
        block["path"] = str(KIT / block["path"])


def write(made: Any, path: Path) -> None:
    if made is None:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(made, str):
        path.write_bytes(base64.b64decode(made))
    elif "entries" in made:
        for name, entry in made["entries"].items():
            write(entry, path / name.replace("/", "_"))
    elif not (path.exists() and path.samefile(made["path"])):
        (shutil.copytree if os.path.isdir(made["path"]) else shutil.copy)(made["path"], path)


def main() -> None:
    os.environ.update(RIDE_CODE=str(KIT / "code"), RIDE_SCRATCH=str(KIT / "scratch"))
    # They read those variables as they are imported.
    import ride_modules
    import ride_worker

    call = json.loads((KIT / "call-1.json").read_bytes())
    call["code"]["folder"] = os.environ["RIDE_CODE"]
    for block in call["closure"]["inputs"]:
        locate(block)
    folder = KIT.parent / sys.argv.pop()
    os.chdir(folder)
    try:
        results = json.loads(b"[%b]" % ride_worker.prepare(call["code"])(call["closure"]))
    except Exception as error:  # noqa: BLE001
        sys.exit(ride_modules.report(error))
    for made, path in zip(results, call["paths"]):
        write(made, folder / path)


if __name__ == "__main__":
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    main()
