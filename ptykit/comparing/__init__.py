"""The steps of `compare`: divide the data, mark with each scheme, attack each mark, and sum it all up."""
