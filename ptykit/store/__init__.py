"""Keys and evidence on disk. docs/formats.md specifies them."""
