"""The import-linter contract that keeps an underscored module inside its own package."""

from importlinter import Contract, ContractCheck, output


def trespasses(graph):
    for module in sorted(graph.modules):
        package, _, name = module.rpartition(".")
        if name.startswith("_"):
            for importer in sorted(graph.find_modules_that_directly_import(module)):
                if not f"{importer}.".startswith(f"{package}."):
                    yield f"{importer} -> {module}"


class PrivateModules(Contract):
    def check(self, graph, verbose):
        found = list(trespasses(graph))
        return ContractCheck(kept=not found, metadata={"imports": found})

    def render_broken_contract(self, check):
        for line in check.metadata["imports"]:
            output.print_error(f"{line}: import it through that package's internal.py")
