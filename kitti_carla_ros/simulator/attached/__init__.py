"""What a drive does in a world where another client's script runs."""
