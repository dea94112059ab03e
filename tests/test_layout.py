"""What import-linter cannot say of the package's layout."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions, and those only for types, count too."""
    graph = grimp.build_graph("lanework", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "lanework.queues.store" in TopologicalSorter(imports).static_order()
