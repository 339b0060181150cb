"""The steps of `wrap`: read the host, compose a challenge, check the marked model and write its copies."""
