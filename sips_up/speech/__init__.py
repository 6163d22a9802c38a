"""Matching of utterances to actions, independently of any goal.

`english` parses an utterance into mentions, `descriptions` describes actions in words, and `scorers` compares the two.
"""
