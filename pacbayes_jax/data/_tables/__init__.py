"""A user's table: from a file or a DataFrame to cells, and from cells to typed columns."""
