"""Makes and mutates cases from the catalog's plain data. Nothing here imports torch."""
