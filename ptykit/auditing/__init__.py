"""The steps of `audit`: plan trials, run them on workers, and sum them up."""
