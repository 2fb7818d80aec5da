"""What lineal asks of the machine: threads, memory, a progress bar, and files that are written whole."""
