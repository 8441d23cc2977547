"""Set up .venv with this package in it, and run the demo or the tests. It needs only Python.

python run.py demo    (or any other nmfcheck command)
python run.py test    (further arguments go to pytest)
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / os.environ.get("NMFCHECK_VENV", ".venv")
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"


def install(extras: str) -> None:
    """Install once, and again whenever the dependencies change."""
    stamp, wanted = ENVIRONMENT / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {ENVIRONMENT} ...", file=sys.stderr)
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    if subprocess.call(
        [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"]
    ):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["test"]:
        install("[test]")
        return subprocess.call([PYTHON, "-m", "pytest", "-n", "2", *arguments[1:]], cwd=ROOT)
    install("")
    return subprocess.call([PYTHON, "-m", "nmfcheck_ppl", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
