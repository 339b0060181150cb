"""Whatever answers queries: files in a sandbox, APIs and sheets of answers."""
