"""Image files: finding, decoding, caching and comparing them."""
