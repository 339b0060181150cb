"""The decision of Algorithm 1."""


def claim(test_hits: int, test_threshold: int, trigger_hits: int, trigger_threshold: int) -> bool | None:
    """Whether the mark is present, or None (the paper's bottom) if the suspect failed the test inputs.

    A count must exceed its threshold, not just reach it. With no test inputs, pass a test threshold of -1.
    """
    if test_hits > test_threshold:
        return bool(trigger_hits > trigger_threshold)
    return None
