"""Figures of states, posteriors and evaluation results. No other library package imports matplotlib.

    ```python
    from sips_up import pddl
    from sips_up.loading import load_task
    from sips_up.plots.animation import animate
    from sips_up.plots.posterior import plot_posterior
    from sips_up.plots.storyboard import draw_step, storyboard
    from sips_up.plots.style import new_figure
    from sips_up.recognition.result import recognize

    task = load_task(*pddl.problem_files("block-words", "stone"))
    result = recognize(task, ["(lift-off n e)", "(lay n)", "(lift r)", "(lay-on r e)"])

    storyboard(task, result, true_goal=1).savefig("story.png")
    animate(task, result, "story.gif")

    left, right = new_figure(10, 3).subplots(1, 2)  # or pyplot's
    draw_step(task, result, 3, left)
    plot_posterior(result.posteriors, result.goals, right)
    ```

A function that is given no axes or figure creates a figure, which needs no window system.

    storyboard, animation, posterior     the figures of one episode
    episode, state_estimates             an episode's results, and the state to draw at each step
    renderer, renderers                  the interface for drawing a state, and its built-in implementations
    comparison                           `comparison_figure`, `plot_accuracy` and `plot_cost`, for a suite's summaries
    agreement, distributions             model against human judgements; a probabilistic program's return values
    dynamics, summaries                  the figures of the meeting and policy summary experiments
    labels, shapes, style                text, shapes and colours that the figures share

The first renderer that supports a task's ground actions draws it: `taxi`, `maze`, `blocks` or `facts`. Where an action
has several outcomes, the frames follow one state sequence that is consistent with all the observations. With gaps, they
show each fact's last observed value, and a renderer is used only if it sets `bears_gaps`. A renderer may also set
`aspect`, `goal_labels` and `goal_colours`, and read the numeric fluents in `self.values[step]`.
"""
