"""What every fitted model can do: its tables, predictions, checks and summary, and being saved."""
