"""`sips-paper`: the particle filter of Zhi-Xuan et al. (NeurIPS 2020).

`particle_filter` has the observer, and `particles` the propagation and rejuvenation of its particles.
"""

lazy from sips_up.recognition.paper.particle_filter import PAPER_SETTINGS

__all__ = ["PAPER_SETTINGS"]
