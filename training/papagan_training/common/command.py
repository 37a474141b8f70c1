"""Being moved: import these from their own modules."""

from papagan_training.common.display import print_json, print_table, progress, resumable  # noqa: F401
from papagan_training.common.folders import check_version, hold, require_own  # noqa: F401
from papagan_training.common.settings import (
    from_options,  # noqa: F401
    parse_weights,  # noqa: F401
)
