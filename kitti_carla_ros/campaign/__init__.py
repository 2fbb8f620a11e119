"""Campaigns: many drives into one dataset, on Ray."""
