"""Packing a machine's files into an archive, and unpacking one."""
