"""Data files that the project generates: the architecture index and the report template."""
