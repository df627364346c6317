"""requirements.py PART: prints what one image needs, so that a change of source reinstalls nothing."""

import sys
import tomllib
from pathlib import Path

API_NEEDS = ("pydantic", "cronsim", "tzdata")

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
base, extras = project["dependencies"], project["optional-dependencies"]
parts = {
    "runner": base,
    "torch": extras["torch"],
    "analysis": extras["analysis"],
    "operator": [*extras["operator"], *(line for line in base if line.startswith(API_NEEDS))],
}
print(*parts[sys.argv[1]], sep="\n")
