"""KISS-ICP and rko_lio, wrapped to take our sweeps; their settings; and a process to run one in."""
