"""Experiments on probabilistic programs (`agent_models`), learnt dynamics (`meeting`) and policy `summaries`."""
