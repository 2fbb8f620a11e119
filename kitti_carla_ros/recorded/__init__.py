"""Our own bag format: its topics and records, and their assembly into samples."""
