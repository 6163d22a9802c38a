"""The observation models: the latent steps that can explain each type of observation.

context       `FilterContext`, the model components that these modules share
action        an observed action or wait
state         a state observation
exogenous     events and the actions of other agents
false_belief  an agent with a false belief, and failed attempts
termination   the end of the observation sequence
reachability  whether any gap could make an action applicable
"""
