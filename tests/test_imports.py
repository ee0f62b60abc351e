"""No module imports itself by way of others. `lint-imports` checks the order of the packages."""

from graphlib import CycleError, TopologicalSorter

import grimp


def test_there_is_no_import_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("recoil", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    circle = []
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        circle = error.args[1]
    assert not circle, " is imported by ".join(circle)
