"""Importing a user's own tables, texts or pictures.

`gathering` finds the files, and `reading` hands each to its module in `formats`. `joining` makes one table of them,
once `layout` has found the table in each sheet. `preparing` types its columns, and makes the data set.
"""
