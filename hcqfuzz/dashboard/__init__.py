"""The read-only web page, its JSON API and its metrics."""
