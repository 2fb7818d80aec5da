"""The formula language: its syntax, its terms, and the columns that they become."""
