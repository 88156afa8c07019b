"""Each benchmark measures Pilothouse beside a peer in the same run, and prints a Markdown table."""
