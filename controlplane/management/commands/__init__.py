"""One module a command. Each parses flags, builds the parts and runs them."""
