"""The forward filter, over one initial state or many.

forward_filter  the update from one belief to the next
hidden_states   that update, separately for each possible initial state
resampling      new initial states, when there are too many to track all
"""
