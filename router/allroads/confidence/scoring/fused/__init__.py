"""The fused scorer: a logistic model over the vote, the graph and the wording of the chains."""
