"""Reading and writing the vitnify receipt format."""
