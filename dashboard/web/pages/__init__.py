"""The HTML pages: their views, the values for their templates, and signing in."""
