"""Deraining and scanning images, videos and bags, one file or many."""
