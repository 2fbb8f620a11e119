"""One module a file format. Each lists its topics and streams their messages."""
