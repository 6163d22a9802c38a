"""The published results of Xin et al. (2024). Success rates are read off their chart."""

_FIELDS = ("accuracy", "log_likelihood", "ast_size", "success")
_ROWS = {
    "stop-sign": (0.985, -0.78, 25, 0.91),
    "pass-traffic": (0.948, 0.37, 96, 0.93),
    "merge-impossible": (0.922, -0.89, 46, 0.84),
    "pick-place": (0.965, 0.59, 22, 0.91),
    "stack": (0.936, -0.96, 55, 0.89),
}
PUBLISHED = {name: dict(zip(_FIELDS, row, strict=True)) for name, row in _ROWS.items()}
