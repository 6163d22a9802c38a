"""A reproduction of the study of Zhi-Xuan et al. (NeurIPS 2020), written as an HTML report.

`run` is the command. `accuracy`, `storyboards`, `robustness`, `ablations` and `people` each build a section, and
`report` writes the files. `episodes` supplies the trajectories, and `trials` runs the methods. `reproduction` compares
the results with those in `published`.
"""
