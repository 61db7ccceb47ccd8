"""Build a `Report`, store it, lay it out as blocks, and render those in each format."""
