"""What a user gets back: fits, their tables, predictions and summaries, and saving them."""
