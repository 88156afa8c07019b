"""Reading, replaying, purging and counting dead letters. The data plane writes them."""
