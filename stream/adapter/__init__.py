"""`clickloop feed --topics`: another team's topics in, the join's two input topics out."""
