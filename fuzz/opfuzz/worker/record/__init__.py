"""Turns the real calls of a program into cases."""
