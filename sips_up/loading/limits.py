"""All limits on the size and complexity of input. docs/limits.md explains them."""

FILE_BYTES = 32_000_000  # of any one file, and of an archive once decompressed
LOG_EVENTS = 10_000_000  # in an event log, which may be of any size in bytes
NESTING = 100  # depth of brackets, and of conditions expanded through derived predicates
SCHEMA_LITERALS = 200_000  # in the domain's actions and derived predicates as written
OUTCOMES = 1024  # of one stochastic action
POSITIONS = 300_000  # combinations of an action and the numbers that it uses as arguments
GROUND_ACTIONS = 500_000
GROUND_FACTS = 500_000
GOALS = 250_000  # in the enumerated list, including the instances of templates
FORMULAS = 20_000  # of one `:subsets`
LISTED_SETS = 10_000  # a `:subsets` with more sets is sampled instead of enumerated
TEMPLATE_LISTS = 3_000_000  # bracketed lists in all instances of templates
TEMPORAL_PARTS = 10_000  # subformulas of one goal, with the quantifiers around temporal operators expanded
TEMPORAL_CHOICES = 8  # disjunctions in one `sometime` that mix state conditions with nested `sometime`
MONITORS = 5_000  # about one for each temporal operator, in all goals
EXPANSION_STEPS = 2_000_000  # literals visited in expanding quantifiers and disjunctions
WORLD_CONFLICTS = 100_000  # solver conflicts in one search for initial states
REACHABILITY_SECONDS = 10
REACHABILITY_BYTES = 500_000_000
