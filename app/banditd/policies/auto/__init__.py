"""`auto`, the default policy: networks of several sizes and a ridge regression, blended by how well each predicts."""
