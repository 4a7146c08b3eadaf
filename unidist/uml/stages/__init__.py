"""The second job: features and web images, a sweep, and its best metric."""
