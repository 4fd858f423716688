"""`images.build`. A node reads the steps; this machine reads the context, and drives the sandboxes."""
