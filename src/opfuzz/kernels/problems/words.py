"""How the texts begin from which a solution's verdict is read."""

BROKEN = "the solution cannot be run: "
AT_OWN_SIZES = "it fails at the problem's own sizes"
ONLY_AT_OTHER_SIZES = "it needs other sizes than the problem's"
OWN_WEIGHTS = "the solution keeps its weights in a form of its own, so only the initial ones fit"
