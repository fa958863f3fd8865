"""The fork server: a parent that has imported torch, and the children that run cases."""
