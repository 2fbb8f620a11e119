"""A bag's frames and poses."""
