"""One module for each operation that looks along an axis; `ir/structural.py` has the traits."""

from codegen.ops import access_calls, reduction_calls, stack

FUNCTIONS = reduction_calls.FUNCTIONS | access_calls.FUNCTIONS | stack.FUNCTIONS
