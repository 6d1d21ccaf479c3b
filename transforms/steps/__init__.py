"""One plain function for each box of the graph. None knows of Beam."""
