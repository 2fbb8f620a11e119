"""The dataset layouts: their writers, their readers and the manifest."""
