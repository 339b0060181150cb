"""The probabilities behind a verdict, after "Formal Foundations of Trigger-Based Watermarking". Needs no model.

Import from the modules: this file stays empty so that `verify` loads only the two that it uses.
"""
