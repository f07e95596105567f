"""One reducer for each kind of work. Stages never import each other."""
