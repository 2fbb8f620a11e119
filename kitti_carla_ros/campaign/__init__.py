"""Internal. Many drives into one dataset. Nothing else imports Ray."""
