"""One Markdown page per kind of failure."""
