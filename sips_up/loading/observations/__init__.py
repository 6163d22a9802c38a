"""Reading observations against a ground task: actions, states, failures and utterances."""
