"""The files that opfuzz makes for its own use: scratch folders and the cache."""
