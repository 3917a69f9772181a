"""What a kind is written against."""
