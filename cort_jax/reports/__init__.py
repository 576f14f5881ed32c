"""Plain data in, single HTML files out."""
