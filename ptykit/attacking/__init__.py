"""The steps of `attack`: equip a thief, run attacks in order, and measure what is left."""
