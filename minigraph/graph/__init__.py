"""What a graph is: nodes, their shapes and origins, and how to walk and evaluate them."""
