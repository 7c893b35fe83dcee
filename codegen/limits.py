"""The limits of an ops file. All lie far above real use, and the manual lists them."""

FILE_BYTES = 4 * 1024 * 1024
# The size of the file with every alias written out.
EXPANDED_CHARACTERS = 16 * 1024 * 1024
EXPANDED_VALUES = 1_000_000
YAML_NESTING = 32
# The reading of a file ends once it has more than these.
MISTAKES = 100

# These two also bound a check, a size expression and a `reference`.
FORMULA_CHARACTERS = 20_000
FORMULA_NESTING = 100

NAME_CHARACTERS = 100
ARGUMENTS = 64
RESULTS = 64
AXES = 32

# The ways through the `if`s that return, write or reduce.
PATHS = 64
# `if`s and `default`s inside one another's arms.
CHOICES = 48
# Arguments that pick axes at call time.
DIMS = 3
# Those, and the values that hold only some arguments' `...`.
SELECTORS = 5
# Named axes with the parts of `...`.
ALL_AXES = 64
UNBOUND_POSITIONS = 256
# The values along the axes that a loop's step reduces or gathers.
LOOP_STATE = 4 * 1024 * 1024
# Those axes, and the short ones; kMaxLoops in opmill/loop.h has two more.
LOOP_AXES = 8
# A `range` inside another loop is written out: a constant one, and one of an argument.
NESTED_STEPS = 64
NESTED_ARGUMENT_STEPS = 8
# On one tensor; kMaxIndexed in opmill/launch.h.
GATHERED_AXES = 4

# These keep an op's compile time, and a CUDA kernel's parameters, in bounds.
OPERATIONS = 10_000
PASSES = 256
STAGE_OPERANDS = 100
# Visits to the nodes of an op's graphs, which bound the generator's own time.
STEPS = 2_000_000
