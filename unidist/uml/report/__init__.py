"""What a sweep shows: tables for the terminal, plots and its page."""
