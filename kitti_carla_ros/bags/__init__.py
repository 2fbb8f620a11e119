"""Readers and a writer of bag files, and the encoding of their messages, without ROS."""
