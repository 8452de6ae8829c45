"""The fitted forest: its arrays, and the file that holds them."""
