"""What a table of results allows one to say."""
