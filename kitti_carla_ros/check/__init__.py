"""The checker, which finds what is wrong with a dataset."""
