"""Arrays and programs over a mesh of devices."""
