"""Why an object is not Ready, or why nothing acts on it, and what to do next."""
