"""Importing a user's own table or pictures: reading the file, typing its columns, preparing and storing the result."""
