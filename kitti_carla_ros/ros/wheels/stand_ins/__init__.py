"""Put last on the path, so each of these is imported only where the real package is missing."""
