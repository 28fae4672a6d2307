"""The gRPC API: `.proto` files and the stubs that `make proto` generates from them."""

# Client and aggregator must agree on it. It rises with any change to queries, views or masks.
PROTOCOL = 2
