"""The questions that a viewer may ask of the read model. The API, the pages and the socket all render these."""
