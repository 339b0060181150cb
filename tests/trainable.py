from ptykit.testing.toy import *  # noqa: F403
