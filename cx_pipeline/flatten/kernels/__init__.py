"""The loops that touch every byte and every value. Numba compiles them, and they run without the GIL.

`documents` parses JSON, with `scalars`, `keys` and `values` below it. `arrays` takes arrays apart, and `columns` counts
the values and sorts them into columns. `words` fills the search index. Those modules import Numba, so the rest of the
package sees only `interface` and `machine_code.call`.

The kernels allocate nothing and check no index. `interface` states the room that their callers must give them, and
`NUMBA_BOUNDSCHECK=1` turns every check on.
"""
