"""KISS-ICP and rko_lio, wrapped to take our sweeps."""
