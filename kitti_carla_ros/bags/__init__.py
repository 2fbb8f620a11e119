"""Internal. Messages to arrays and back; reading, writing and recovering bags."""
