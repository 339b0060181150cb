"""Under `accelerate launch` or `torchrun`, rank 0 runs the command and the other ranks compute gradients for it."""

import os


def take_part() -> bool:
    """Join a launcher's other processes, if there are any. On a follower this lasts until rank 0 exits, and is true."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or not {"RANK", "LOCAL_RANK", "MASTER_ADDR"} <= os.environ.keys():
        return False
    from ptykit.training import team

    if team.join() == 0:
        return False
    team.follow()
    return True
