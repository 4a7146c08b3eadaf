"""From evidence to one label space: witnesses, merge costs, candidates and the integer program.

Labels are numbered by their position in the list of all data sets' labels, and a group is a sorted tuple of such
numbers. A label's head is the part of a detector that finds that one label.
"""

Group = tuple[int, ...]

LAMBDA = 0.1  # what one class fewer is worth, as in the paper
TIME_LIMIT = 60.0  # seconds for the solver
LARGE_GROUP = 12  # Above so many labels, a group takes long to cost, and one label more or less changes little.
LARGEST_COST = 1e6  # The solver works in integers, so costs and lambda need a bound.
