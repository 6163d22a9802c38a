"""Fitting an agent's parameters to known goals or to human judgements.

goals, datasets                     `fit_to_goals`, and the trajectories with known goals that it takes
judgements                          `fit_agent`, which fits to human judgements
parameters, parameter_search        the fittable parameters, and least squares over any of them
feature_recording, feature_weights  recorded features, and gradient-based fitting of the agent types to them
"""
