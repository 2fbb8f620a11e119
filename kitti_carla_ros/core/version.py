"""The release; setup.py and package.xml repeat it."""

VERSION = "0.1.0"
