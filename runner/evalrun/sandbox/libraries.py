"""Imported only by the sandbox, before it forks, so that no episode waits for these libraries."""

import importlib
import itertools
import os

os.environ.update(
    MPLBACKEND="Agg",
    # The sandbox starts no process, so n_jobs=-1 must mean this one.
    JOBLIB_MULTIPROCESSING="0",
    # Arrow's own allocators reserve more address space than the memory limit allows.
    ARROW_DEFAULT_MEMORY_POOL="system",
)
for _name in ("scipy.stats", "sklearn.linear_model", "statsmodels.api", "matplotlib.pyplot"):
    importlib.import_module(_name)

importlib.import_module("numpy.random").seed(0)
# Without a terminal, pandas would hide the middle columns of df.head().
importlib.import_module("pandas").set_option("display.max_columns", 60, "display.width", 200)

# The machine's own fonts cannot be read from the sandbox.
_fonts = importlib.import_module("matplotlib.font_manager").fontManager
_bundled = importlib.import_module("matplotlib").get_data_path()
_fonts.ttflist = [font for font in _fonts.ttflist if font.fname.startswith(_bundled)]

_pyplot, _numbers = importlib.import_module("matplotlib.pyplot"), itertools.count(1)


def _show(*_: object, **__: object) -> None:
    """There is no screen, so a figure that is shown becomes a file."""
    for figure in _pyplot.get_fignums():
        _pyplot.figure(figure).savefig(f"figure-{next(_numbers):03}.png")
    _pyplot.close("all")


vars(_pyplot)["show"] = _show
