"""The web pages, and the report of a local build. All but `pages` works in the light install."""
