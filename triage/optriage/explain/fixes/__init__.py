"""Candidate fixes: changes of one argument that might make a failing call pass."""
