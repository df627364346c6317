"""A run's booking of an engine that serves several, as `evalrun-stage share` reads it: one on each line."""

from evalrun_api.base import Record
from evalrun_api.model import Model
from evalrun_api.spec import EvalRun

SHARE_STAGE = "share"


class Booking(Record):
    run: EvalRun
    execution_id: str
    upcoming: Model | None = None
    """The next booking's model, which is downloaded meanwhile."""
    owns_downloads: bool = False
    """Nothing else uses the folder that weights are downloaded to, so those of earlier runs are deleted."""
