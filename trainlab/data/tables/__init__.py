"""Tables: from a file or a DataFrame to cells, from cells to numbers, and on to examples."""
