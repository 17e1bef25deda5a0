"""Readers that decode files into thermograms and tables.

A decoder raises `UserError` with a predicate such as "is empty". `file_utils.wrap_read_errors` prepends the path.
"""
