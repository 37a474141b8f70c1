"""Being moved to common/checkpoints.py."""

from papagan_training.common.checkpoints import *  # noqa: F403
