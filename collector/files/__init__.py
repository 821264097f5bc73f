"""Files of any kind, told apart by their content."""
