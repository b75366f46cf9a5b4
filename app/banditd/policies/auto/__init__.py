"""`auto`, the default policy: networks of several sizes, blended by how well each predicts."""
