"""Where the files that ship with hcqfuzz are."""

from pathlib import Path

PACKAGE = Path(__file__).parent
# The wheel has them inside the package, a checkout beside it.
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent
PROBE_SITE = PACKAGE / "probe" / "site"
TRAINER = "{shipped}/examples/mlperf/model_train.py"


def expand(word: str) -> str:
    """Plans name our files by placeholder, so that they outlive the installation that made them."""
    for placeholder, folder in (("{shipped}/", SHIPPED), ("{package}/", PACKAGE)):
        if word.startswith(placeholder):
            return str(folder / word.removeprefix(placeholder))
    return word
