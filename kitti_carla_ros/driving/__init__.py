"""Internal. Routes through a town, and driving along them. Arrays in, arrays out."""
