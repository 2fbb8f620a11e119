"""Internal. Our own bag format: its topics, records and encoding, and reading it back."""
