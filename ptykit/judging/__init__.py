"""The steps of `verify`: feed a suspect, count its answers and weigh them."""
