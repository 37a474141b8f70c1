"""import-linter holds the packages' layers; this holds the modules within them."""

import graphlib

import grimp


def test_no_module_is_in_an_import_cycle():
    graph = grimp.build_graph("papagan", "papagan_server", "papagan_web", "papagan_training", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
