"""Advice for the other agents: the actions and questions that lower the agent's expected cost.

advisor      ranks the other agents' next actions
joint_task   plans for the agent and for the other agents
rollouts     kernels that simulate a helper plan alongside the agent's plan
questions    selects the question with the greatest value of information
"""
